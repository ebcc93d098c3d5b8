//! The integer types in which tokens are held in memory.

use std::fmt::Debug;

use super::Dtype;

/// The label of a position that is not a target. It is PyTorch's default `ignore_index`.
pub const IGNORE_LABEL: i64 = -100;

/// A type that a batch's tokens and labels can have: `i64`, `i32`, `u32` or `u16`.
pub trait Token: Copy + Debug + Ord + Into<i64> + sealed::Integer {
    /// The [`Dtype`] that stands for this type.
    const DTYPE: Dtype;
    /// [`IGNORE_LABEL`] in this type. An unsigned one has it 100 below its end: 65,436 in a `u16`.
    const IGNORE_LABEL: Self;
}

mod sealed {
    pub trait Integer: bytemuck::Pod + TryFrom<u32> {
        /// Keeps the low bits.
        fn cast(token: i64) -> Self;
    }
}

macro_rules! tokens {
    ($($type:ty: $dtype:ident),*) => {$(
        impl Token for $type {
            const DTYPE: Dtype = Dtype::$dtype;
            const IGNORE_LABEL: Self = IGNORE_LABEL as Self;
        }

        impl sealed::Integer for $type {
            #[inline(always)]
            fn cast(token: i64) -> Self {
                token as Self
            }
        }
    )*};
}

tokens!(u16: Uint16, i32: Int32, u32: Uint32, i64: Int64);

/// Evaluates `$work` with `$T` as the [`Token`] type whose name is `$dtype`.
macro_rules! with_token_type {
    ($dtype:expr, $T:ident => $work:expr) => {
        with_token_type!($dtype, $T => $work; Uint16 u16, Int32 i32, Uint32 u32, Int64 i64)
    };
    ($dtype:expr, $T:ident => $work:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::base::tokens::Dtype::$name => {
                type $T = $type;
                $work
            })*
            other => unreachable!("no tokens are held as {other}"),
        }
    };
}

pub(crate) use with_token_type;

impl Dtype {
    /// The narrowest [`Token`] type that holds all the values of each of `stored`. If there is
    /// none, as for `uint64`, it is `int64`.
    pub(crate) fn holding(stored: impl Iterator<Item = Self> + Clone) -> Self {
        let holds_all = |wide: &Self| stored.clone().all(|dtype| wide.contains(dtype));
        [Self::Uint16, Self::Int32, Self::Uint32].into_iter().find(holds_all).unwrap_or(Self::Int64)
    }
}
