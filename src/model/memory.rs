//! Converts between memory and shares. A hold is always booked as a share of its cards.

use super::node::Device;
use super::share::Share;

/// Far below one MiB of any card.
const FLOATING_POINT_ERROR: f64 = 1e-6;

/// Rounded up.
pub fn in_mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// The MiB in `part` of a device, rounded down.
pub fn mib_of(device: &Device, part: f64) -> Option<u64> {
    Some((device.memory_mib? as f64 * part + FLOATING_POINT_ERROR) as u64)
}

/// The share of `part` of a device that has at least `bytes`, if there is one.
pub fn share(bytes: u64, device: &Device, part: f64) -> Option<Share> {
    let (wanted, available) = (in_mib(bytes).max(1), mib_of(device, part)?);
    let steps = available.min(Share::FINEST.into());
    let needed = (wanted <= available).then(|| (wanted * steps).div_ceil(available))?;
    Share::new(needed as u32, steps as u32).ok()
}
