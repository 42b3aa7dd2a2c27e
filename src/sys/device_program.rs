//! Closes character devices to a cgroup v2, which takes a BPF program. Needs Linux 4.15.

use nix::errno::Errno;
use nix::libc;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// A character device's major and minor number.
pub type DeviceNumber = (u32, u32);

/// `struct bpf_insn`: operation, registers, offset and constant.
#[repr(C)]
struct Instruction(u8, u8, i16, u32);

/// Programs of the cgroups above, such as systemd's, still apply, and any of them can refuse.
pub fn attach(cgroup: &File, closed: &[DeviceNumber]) -> io::Result<()> {
    // The numbers and the layouts are those of `linux/bpf.h`.
    let (prog_load, prog_attach) = (5, 8);
    let (prog_type_cgroup_device, cgroup_device, allow_multi) = (15, 6, 2);
    #[repr(C)]
    struct Load(u32, u32, u64, u64);

    let code = program(closed);
    let load = Load(prog_type_cgroup_device, code.len() as u32, code.as_ptr() as u64, c"".as_ptr() as u64);
    // SAFETY: the kernel reads `load`, and the code and the empty licence that it points to.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_bpf, prog_load, &load, size_of_val(&load)) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let loaded = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    let attach = [cgroup.as_raw_fd(), loaded.as_raw_fd(), cgroup_device, allow_multi];
    // SAFETY: the kernel only reads the array.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, prog_attach, &attach, size_of_val(&attach)) })?;
    Ok(())
}

/// Returns 0 to refuse reading or writing one of `closed`, and 1 for everything else.
fn program(closed: &[DeviceNumber]) -> Vec<Instruction> {
    let (result, request, kind, major, minor) = (0, 1, 2, 3, 4);
    // The request's first word has the type of device below, and the access above.
    let (character_device, read_or_write) = (2, 6 << 16);
    let (if_any_bit, if_other, if_below, if_above) = (0x45, 0x55, 0xa5, 0x25);
    let registers =
        |to: u8, from: u8| if cfg!(target_endian = "big") { to << 4 | from } else { from << 4 | to };
    let load = |to, offset| Instruction(0x61, registers(to, request), offset, 0);
    let skip = |count, test, register, value| Instruction(test, registers(register, 0), count, value);
    let answer = |value| [Instruction(0xb7, registers(result, 0), 0, value), Instruction(0x95, 0, 0, 0)];

    let mut code = vec![load(kind, 0), load(major, 4), load(minor, 8)];
    for wanted in [character_device, read_or_write] {
        code.push(skip(2, if_any_bit, kind, wanted));
        code.extend(answer(1));
    }
    for run in closed.chunk_by(|one, next| (one.0, one.1 + 1) == *next) {
        let (first, last) = (run[0], run[run.len() - 1]);
        code.push(skip(4, if_other, major, first.0));
        code.push(skip(3, if_below, minor, first.1));
        code.push(skip(2, if_above, minor, last.1));
        code.extend(answer(0));
    }
    code.extend(answer(1));
    code
}
