//! Megatron's `BlendedDataset`: each draw goes to the dataset that is furthest behind its share.
//! Near-ties are decided by rounding, so every floating-point step here is the peer's.

/// The recipe for a blend.
#[derive(Clone, Debug)]
pub struct Blend {
    pub weights: Vec<f64>,
    /// Each dataset's length.
    pub sizes: Vec<u64>,
    /// Whether a dataset that is used up leaves the contest, as when no length is asked for.
    pub is_exhaustive: bool,
}

impl Blend {
    /// Fills in each draw's dataset and its sample there. If a dataset runs out, gives its number.
    pub fn build(&self, datasets: &mut [u16], samples: &mut [u32]) -> Result<(), usize> {
        // Floats, so that the loop converts nothing. Infinity marks a dataset that has left.
        let mut taken = vec![0.0; self.weights.len()];
        for (draw, (dataset, sample)) in datasets.iter_mut().zip(samples).enumerate() {
            let draws = draw.max(1) as f64;
            let mut chosen = 0;
            let mut worst = f64::NEG_INFINITY;
            for (candidate, (weight, taken)) in self.weights.iter().zip(&taken).enumerate() {
                let behind = weight * draws - taken;
                if behind > worst {
                    chosen = candidate;
                    worst = behind;
                }
            }
            *dataset = chosen as u16;
            *sample = taken[chosen] as u32;
            taken[chosen] += 1.0;
            let size = self.sizes[chosen] as f64;
            if taken[chosen] > size {
                return Err(chosen);
            }
            if taken[chosen] == size && self.is_exhaustive {
                taken[chosen] = f64::INFINITY;
            }
        }
        Ok(())
    }
}

/// `weights` over their sum, as NumPy takes it.
pub fn normalised(weights: &[f64]) -> Vec<f64> {
    let total = pairwise_sum(weights);
    weights.iter().map(|weight| weight / total).collect()
}

fn pairwise_sum(terms: &[f64]) -> f64 {
    if terms.len() > 128 {
        let (left, right) = terms.split_at(terms.len() / 16 * 8);
        return pairwise_sum(left) + pairwise_sum(right);
    }
    let (rows, rest) = terms.as_chunks::<8>();
    let [a, b, c, d, e, f, g, h] =
        std::array::from_fn(|lane| rows.iter().fold(0.0, |sum, row| sum + row[lane]));
    rest.iter().fold(((a + b) + (c + d)) + ((e + f) + (g + h)), |sum, term| sum + term)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_and_picks_are_the_peers() {
        assert_eq!(pairwise_sum(&[0.1; 10]), 1.0);
        let blend =
            Blend { weights: vec![0.5, 0.3, 0.2], sizes: vec![5, 9, 9], is_exhaustive: false };
        let mut datasets = [0; 10];
        assert_eq!(blend.build(&mut datasets, &mut [0; 10]), Ok(()));
        assert_eq!(datasets, [0, 1, 2, 0, 1, 0, 2, 0, 1, 0]);
        assert_eq!(blend.build(&mut [0; 20], &mut [0; 20]), Err(0));
    }
}
