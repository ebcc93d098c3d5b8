//! Read-only arrays in one block of memory, which may be shared with other processes.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;

type Memory = Arc<dyn Deref<Target = [u8]> + Send + Sync>;

/// A block of memory that holds arrays one after another.
pub struct Table {
    memory: Memory,
    taken: usize,
}

impl Table {
    pub fn new(memory: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self { memory: Arc::new(memory), taken: 0 }
    }

    /// The next `len` values. Wider types must come before narrower ones, to be aligned.
    pub fn take<T>(&mut self, len: u64) -> SharedSlice<T> {
        let bytes = self.taken..self.taken + len as usize * size_of::<T>();
        self.taken = bytes.end;
        SharedSlice { memory: Some(Arc::clone(&self.memory)), bytes, of: PhantomData }
    }
}

/// [`Table::take`] for the one who fills the table: splits the next `len` values off `bytes`.
pub fn take_mut<'a, T: Pod>(bytes: &mut &'a mut [u8], len: u64) -> &'a mut [T] {
    let taken = bytes.split_off_mut(..len as usize * size_of::<T>()).expect("sized to fit");
    bytemuck::cast_slice_mut(taken)
}

/// An array within a table, which it keeps alive. The default one is empty.
#[derive(Clone, Default)]
pub struct SharedSlice<T> {
    memory: Option<Memory>,
    bytes: Range<usize>,
    of: PhantomData<T>,
}

impl<T: Pod> Deref for SharedSlice<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.memory.as_ref().map_or(&[], |memory| bytemuck::cast_slice(&memory[self.bytes.clone()]))
    }
}

impl<T> fmt::Debug for SharedSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedSlice({:?})", self.bytes)
    }
}
