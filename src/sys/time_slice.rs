//! Asks Linux to run this process soon after it wakes, even while the processors are busy.
//!
//! From 6.12 on, anybody may ask for short time slices, and then goes before those with longer ones.
//! That gives it no larger share of the processor. Earlier kernels favour a sleeper anyway.

use nix::libc;

/// The shortest that the kernel gives.
const NANOSECONDS: u64 = 100_000;

/// Puts the usual slices back when it is dropped, so that a command does not inherit the short ones.
pub struct ShortSlices(());

impl ShortSlices {
    pub fn start() -> Option<ShortSlices> {
        set(NANOSECONDS).then(|| ShortSlices(()))
    }
}

impl Drop for ShortSlices {
    fn drop(&mut self) {
        set(0);
    }
}

/// Zero is the kernel's default. It reads the rest anew, since the user may have changed the nice value.
fn set(nanoseconds: u64) -> bool {
    // SAFETY: the structure holds only integers. Each call is told its size, and touches nothing else.
    unsafe {
        let mut own: libc::sched_attr = std::mem::zeroed();
        let is_read =
            libc::syscall(libc::SYS_sched_getattr, 0, &mut own, size_of::<libc::sched_attr>(), 0) == 0;
        own.sched_runtime = nanoseconds;
        is_read
            && own.sched_policy == libc::SCHED_OTHER as u32
            && libc::syscall(libc::SYS_sched_setattr, 0, &own, 0) == 0
    }
}
