//! Loopback ports that stay free until a rank binds them.
//!
//! Keeping a port bound would shut out the rank too. So a port comes from outside the range that
//! the kernel hands out, and launchers keep off each other's by binding an abstract socket named for it.

use super::LaunchError;
use crate::sys;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrStorage, bind, socket};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};
use std::time::Duration;

/// Services' customary ports are mostly lower.
const LOWEST: u16 = 10_000;
const CONNECT_LIMIT: Duration = Duration::from_millis(100);

pub struct Port {
    pub address: SocketAddr,
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve(count: usize) -> Result<Vec<Port>, LaunchError> {
        let ephemeral = ephemeral_range();
        let mut numbers: Vec<_> = (LOWEST..=u16::MAX).collect();
        fastrand::Rng::with_seed(sys::random()).shuffle(&mut numbers);
        let (last_resort, preferred): (Vec<_>, Vec<_>) =
            numbers.into_iter().partition(|number| ephemeral.contains(number));
        let free = preferred.into_iter().chain(last_resort).filter_map(|it| Port::claim(it).transpose());
        let ports: io::Result<Vec<_>> = free.take(count).collect();
        let ports = ports.map_err(LaunchError::at("reserve a port"))?;
        if ports.len() == count { Ok(ports) } else { Err(LaunchError::NoPorts(count)) }
    }

    /// `None` if the port is taken.
    fn claim(number: u16) -> io::Result<Option<Port>> {
        let name = unix::SocketAddr::from_abstract_name(format!("gpulock-port-{number}"))?;
        let claim = match UnixDatagram::bind_addr(&name) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Ok(None),
            claim => claim?,
        };
        let is_free = !is_bound(AddressFamily::Inet, Ipv4Addr::UNSPECIFIED.into(), number)?
            && !is_bound(AddressFamily::Inet6, Ipv6Addr::UNSPECIFIED.into(), number).unwrap_or(false);
        Ok(is_free.then_some(Port { address: (Ipv4Addr::LOCALHOST, number).into(), _claim: claim }))
    }

    pub fn accepts(&self) -> bool {
        // A connection from a free port to that same port succeeds, with nobody listening.
        TcpStream::connect_timeout(&self.address, CONNECT_LIMIT)
            .is_ok_and(|stream| stream.local_addr().is_ok_and(|local| local != self.address))
    }
}

/// Tries what the most demanding server would: every address, and no `SO_REUSEADDR`, which std sets.
fn is_bound(family: AddressFamily, any: IpAddr, number: u16) -> io::Result<bool> {
    let trial = socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    match bind(trial.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(any, number))) {
        Err(Errno::EADDRINUSE) => Ok(true),
        bound => Ok(bound.map(|()| false)?),
    }
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let text = sys::process::read("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ends = text.split_whitespace().filter_map(|end| end.parse().ok());
    ends.next().unwrap_or(32_768)..=ends.next().unwrap_or(60_999)
}
