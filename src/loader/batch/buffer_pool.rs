//! Recycled memory, so that a running loader allocates nothing.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use crate::base::threads::lock;

/// Values waiting to be used again. The latest goes first, as it is likeliest to be in cache.
pub struct BufferPool<T> {
    values: Mutex<Vec<Box<T>>>,
    most: usize,
}

/// A value that goes back to its [`BufferPool`] when it is dropped.
pub struct Pooled<T> {
    value: Option<Box<T>>,
    home: Arc<BufferPool<T>>,
}

impl<T: Default> BufferPool<T> {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { values: Mutex::default(), most })
    }

    /// A value as it was left, or else a new one.
    pub fn lend(self: &Arc<Self>) -> Pooled<T> {
        let spare = lock(&self.values).pop();
        Pooled { value: Some(spare.unwrap_or_default()), home: Arc::clone(self) }
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_deref().expect("present until dropped")
    }
}

impl<T> DerefMut for Pooled<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_deref_mut().expect("present until dropped")
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        let mut values = lock(&self.home.values);
        if values.len() < self.home.most {
            values.extend(self.value.take());
        }
    }
}
