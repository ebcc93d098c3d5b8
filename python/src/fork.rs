//! Values that belong to one process. The child of a `fork` has none of the loader's threads, and
//! any lock that they held stays locked.

use std::{mem, process};

use pretrain_loader::Result;

use crate::calls::misuse;

/// In a child it cannot be reached, and is never dropped.
pub struct Unforked<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.process == process::id()).ok_or_else(|| {
            misuse(
                "the loader was made before a fork, and its threads are not in this process; use \
                 it where it was made, with no DataLoader workers, or make it after the fork",
            )
        })
    }

    /// For what takes no lock and needs no thread.
    pub fn peek(&self) -> &T {
        self.value.as_ref().expect("present until dropped")
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
