//! A sum of floats with no rounding, so that neither order nor grouping can change it.
//!
//! It is one fixed-point number, wide enough for every `f64`, in digits of 32 bits. Each digit has
//! an `i64` to itself, so ranks can add their sums with an integer all-reduce and carry afterwards.

const DIGIT_BITS: usize = 32;
/// The 2,098 bits from the least to the greatest `f64`, and room for 2^64 of the greatest.
pub const DIGITS: usize = 69;
/// The power of two that the lowest bit stands for.
const LEAST_EXPONENT: i32 = -1074;

#[derive(Clone, Debug)]
pub struct ExactSum {
    /// Least significant first. All but the last, which has the sign, are in `0..2^32`.
    digits: [i64; DIGITS],
}

impl Default for ExactSum {
    fn default() -> Self {
        Self { digits: [0; DIGITS] }
    }
}

impl ExactSum {
    /// From the digit-by-digit sum of up to 2^31 others.
    pub fn from_digits(digits: [i64; DIGITS]) -> Self {
        let mut sum = Self { digits };
        sum.carry();
        sum
    }

    pub fn digits(&self) -> [i64; DIGITS] {
        self.digits
    }

    /// `value` must be finite.
    pub fn add(&mut self, value: f64) {
        let bits = value.to_bits();
        let exponent = (bits >> 52 & 0x7ff) as usize;
        let fraction = bits & ((1 << 52) - 1);
        // The value is ±mantissa × 2^(shift + LEAST_EXPONENT). A subnormal has no leading 1.
        let mantissa = if exponent == 0 { fraction } else { fraction | 1 << 52 };
        let shift = exponent.saturating_sub(1);
        let aligned = u128::from(mantissa) << (shift % DIGIT_BITS);
        let sign = if value < 0.0 { -1 } else { 1 };
        for (place, digit) in self.digits[shift / DIGIT_BITS..][..3].iter_mut().enumerate() {
            *digit += sign * i64::from((aligned >> (place * DIGIT_BITS)) as u32);
        }
        self.carry();
    }

    /// The nearest `f64`.
    pub fn to_f64(&self) -> f64 {
        if self.digits[DIGITS - 1] < 0 {
            return -Self::from_digits(self.digits.map(|digit| -digit)).to_f64();
        }
        let top = self.digits.iter().rposition(|&digit| digit != 0).unwrap_or(0);
        let (rest, leading) = self.digits[..=top].split_at(top.saturating_sub(2));
        let leading = leading.iter().rfold(0, |sum, &digit| sum << DIGIT_BITS | digit as u128);
        // Three digits are more than an `f64` keeps, so one low bit can stand for all the rest.
        let rounded = (leading | u128::from(rest.iter().any(|&digit| digit != 0))) as f64;
        // In two halves, since the whole power may be outside the range of an `f64`.
        let exponent = (rest.len() * DIGIT_BITS) as i32 + LEAST_EXPONENT;
        rounded * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
    }

    fn carry(&mut self) {
        for place in 0..DIGITS - 1 {
            self.digits[place + 1] += self.digits[place] >> DIGIT_BITS;
            self.digits[place] &= (1 << DIGIT_BITS) - 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn sum(values: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        for &value in values {
            sum.add(value);
        }
        sum
    }

    #[test]
    fn nothing_is_lost_between_large_and_small() {
        assert_eq!(sum(&[1e308, 1e308, 5e-324, -1e308, -1e308]).to_f64(), 5e-324);
        assert_eq!(sum(&[0.1; 10]).to_f64(), 1.0);
        assert_eq!(sum(&[f64::MAX, f64::MAX]).to_f64(), f64::INFINITY);
        assert_eq!(sum(&[]).to_f64(), 0.0);
        // Just over half way between 1 and the next float.
        assert_eq!(sum(&[1.0, f64::EPSILON / 2.0, 1e-300]).to_f64(), 1.0 + f64::EPSILON);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn two_values_round_as_the_hardware_does(a: f64, scale in -4.0..4.0f64, other: f64) {
            for b in [a * scale, other].into_iter().filter(|b| b.is_finite()) {
                prop_assert_eq!(sum(&[a, b]).to_f64(), a + b);
            }
        }

        #[test]
        fn grouping_changes_nothing(left: Vec<f64>, right: Vec<f64>) {
            let a = sum(&left).digits();
            let b = sum(&right).digits();
            let joined = ExactSum::from_digits(std::array::from_fn(|place| a[place] + b[place]));
            prop_assert_eq!(joined.digits(), sum(&[right, left].concat()).digits());
        }
    }
}
