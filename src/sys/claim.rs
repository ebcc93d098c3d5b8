//! Names that the processes of one host can claim, with no file and no message.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// An abstract socket, on which nothing is ever sent or read. The name is free again once this is
/// dropped or the process has ended.
pub struct Claim {
    _socket: UnixDatagram,
}

impl Claim {
    /// It is an error of the kind `AddrInUse` if the name is taken.
    pub fn new(name: &str) -> io::Result<Self> {
        Ok(Self { _socket: UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)? })
    }

    /// It takes no name, even for a moment, so any number may ask at once.
    pub fn exists(name: &str) -> bool {
        let connect =
            || UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(name)?);
        connect().is_ok()
    }
}
