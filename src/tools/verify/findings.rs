//! What a check has found so far.

use serde::{Deserialize, Serialize};

use crate::base::Error;

/// Counts every problem, and keeps the words of the first few.
#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub count: u64,
    pub problems: Vec<String>,
    pub max_token: i64,
    most_kept: usize,
}

impl Findings {
    pub fn new(most_kept: usize) -> Self {
        Self { count: 0, problems: Vec::new(), max_token: 0, most_kept }
    }

    pub fn room(&self) -> usize {
        self.most_kept - self.problems.len()
    }

    pub fn add(&mut self, describe: impl FnOnce() -> Error) {
        self.count += 1;
        if self.room() > 0 {
            self.problems.push(describe().to_string());
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.max_token = self.max_token.max(later.max_token);
        self.problems.extend(later.problems.into_iter().take(self.room()));
    }
}
