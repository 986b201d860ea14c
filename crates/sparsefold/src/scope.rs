//! A change of policy that ends with a scope.

use std::{
    mem,
    ops::{Deref, DerefMut},
};

use crate::{Device, Policy};

/// A device's handle under a changed policy. Dropping this puts the handle back as it was.
#[derive(Debug)]
#[must_use = "the policy is restored as soon as this is dropped"]
pub struct PolicyScope<'a> {
    device: &'a mut Device,
    saved: Device,
}

impl Device {
    /// Changes this handle's policy until the guard is dropped, also by an early return or a panic. Scopes nest.
    ///
    /// ```
    /// let mut device = sparsefold::Device::best()?.with_policy(|policy| policy.tf32 = false);
    /// {
    ///     let mut fast = device.scoped_policy(|policy| policy.tf32 = true);
    ///     assert!(fast.scoped_policy(|policy| policy.save = false).context().policy().tf32);
    /// }
    /// assert!(!device.context().policy().tf32);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn scoped_policy(&mut self, change: impl FnOnce(&mut Policy)) -> PolicyScope<'_> {
        let saved = mem::replace(self, self.with_policy(change));
        PolicyScope { device: self, saved }
    }
}

impl Deref for PolicyScope<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.device
    }
}

impl DerefMut for PolicyScope<'_> {
    fn deref_mut(&mut self) -> &mut Device {
        self.device
    }
}

impl Drop for PolicyScope<'_> {
    fn drop(&mut self) {
        mem::swap(self.device, &mut self.saved);
    }
}
