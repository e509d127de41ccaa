//! Shuttle's primitives behind the interface of `parking_lot`.
//!
//! No wait ever times out here, so a lost wake-up is a deadlock and not a delay.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::time::Duration;

pub use shuttle::sync::atomic;
pub use shuttle::thread;

thread_local! {
    /// Plants a bug, to show that the checker finds one: `notify_all` wakes a single thread.
    pub static WAKES_ONLY_ONE: Cell<bool> = const { Cell::new(false) };
}

pub type FairMutex<T> = Mutex<T>;

#[derive(Default)]
pub struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard { held: Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)) }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard { held: Some(self.0.try_lock().ok()?) })
    }
}

pub struct MutexGuard<'a, T> {
    /// `None` only inside a call that lets go of the lock.
    held: Option<shuttle::sync::MutexGuard<'a, T>>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().expect("the lock is held")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("the lock is held")
    }
}

#[derive(Default)]
pub struct Condvar(shuttle::sync::Condvar);

/// What `wait_for` returns, although it never times out.
pub struct Woken;

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let held = guard.held.take().expect("the lock is held");
        guard.held = Some(self.0.wait(held).unwrap_or_else(PoisonError::into_inner));
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _timeout: Duration) -> Woken {
        self.wait(guard);
        Woken
    }

    /// Shuttle cannot say whether a thread was woken.
    pub fn notify_one(&self) -> bool {
        self.0.notify_one();
        true
    }

    pub fn notify_all(&self) {
        if WAKES_ONLY_ONE.get() { self.0.notify_one() } else { self.0.notify_all() }
    }
}

pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    setting: Mutex<()>,
    was_set: Condvar,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self { value: Default::default(), setting: Mutex::default(), was_set: Condvar::new() }
    }
}

impl<T> OnceLock<T> {
    pub fn set(&self, value: T) -> Result<(), T> {
        let _setting = self.setting.lock();
        self.value.set(value).inspect(|()| self.was_set.notify_all())
    }

    pub fn wait(&self) -> &T {
        let mut setting = self.setting.lock();
        loop {
            match self.value.get() {
                Some(value) => return value,
                None => self.was_set.wait(&mut setting),
            }
        }
    }
}

pub struct RwLock<T>(shuttle::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::RwLock::new(value))
    }

    pub fn read(&self) -> impl Deref<Target = T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_write(&self) -> Option<impl DerefMut<Target = T>> {
        self.0.try_write().ok()
    }

    pub fn write(&self) -> impl DerefMut<Target = T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
