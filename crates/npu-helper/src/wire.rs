//! Messages over the socket pair: a length, then postcard, with any descriptors attached to the first byte.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest message. Tensors travel in shared memory, so real ones are a few kilobytes at most.
pub const MAX_MESSAGE: usize = 1 << 20;

/// The most descriptors on one message.
const MAX_DESCRIPTORS: usize = 4;

const HEADER: usize = size_of::<u32>();

/// The most bytes in one read, which usually brings every message that is waiting.
const READ: usize = 4096;

/// One end of the socket pair. Waiting blocks in the kernel; past a deadline the error is [`ErrorKind::TimedOut`].
/// After any error the two ends may be out of step, so the channel must not be used again.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    frame: Vec<u8>,
    /// What has been read of the messages to come.
    ahead: Vec<u8>,
    control: Vec<u8>,
}

/// Whether `error` means that the other end has closed the socket or is gone.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        // Room for a whole read after part of a message, so that no allocation depends on how many arrive together.
        let ahead = Vec::with_capacity(2 * READ);
        Self { socket, frame: Vec::new(), ahead, control: nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]) }
    }

    /// Another handle on this end, so that one thread can send while another receives.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.socket.try_clone().map(Self::new)
    }

    /// Send descriptors only when all earlier messages have been answered, or they may be read with one of those.
    pub fn send<T: Serialize + ?Sized>(
        &mut self,
        message: &T,
        descriptors: &[BorrowedFd<'_>],
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        self.frame.clear();
        self.frame.resize(HEADER, 0);
        postcard::to_io(message, &mut self.frame).map_err(invalid)?;
        let length = within_limit(self.frame.len() - HEADER)? as u32;
        self.frame[..HEADER].copy_from_slice(&length.to_le_bytes());

        let descriptors: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let mut sent = 0;
        while sent < self.frame.len() {
            let control: &[_] = if sent == 0 && !descriptors.is_empty() { &rights } else { &[] };
            match sendmsg::<()>(self.socket.as_raw_fd(), &[IoSlice::new(&self.frame[sent..])], control, flags, None) {
                Ok(count) => sent += count,
                Err(Errno::EAGAIN | Errno::EINTR) => self.wait(PollFlags::POLLOUT, deadline)?,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self, deadline: Option<Instant>) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut descriptors = Vec::new();
        self.fill(HEADER, &mut descriptors, deadline)?;
        let length = u32::from_le_bytes(std::array::from_fn(|index| self.ahead[index]));
        let end = HEADER + within_limit(length as usize)?;
        self.fill(end, &mut descriptors, deadline)?;
        let message = postcard::from_bytes(&self.ahead[HEADER..end]).map_err(invalid)?;
        self.ahead.drain(..end);
        Ok((message, descriptors))
    }

    /// Whether a message or a hang-up is there by `deadline`. Nothing is read, so the two ends stay in step.
    pub fn is_readable(&self, deadline: Instant) -> bool {
        let left = deadline.saturating_duration_since(Instant::now()).into();
        let mut socket = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
        !self.ahead.is_empty() || ppoll(&mut socket, Some(left), None).is_ok_and(|ready| ready > 0)
    }

    /// Reads until at least `length` bytes are ahead.
    #[allow(unsafe_code)]
    fn fill(&mut self, length: usize, descriptors: &mut Vec<OwnedFd>, deadline: Option<Instant>) -> io::Result<()> {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        while self.ahead.len() < length {
            self.wait(PollFlags::POLLIN, deadline)?;
            let mut bytes = [0; READ];
            let mut buffers = [IoSliceMut::new(&mut bytes)];
            match recvmsg::<()>(self.socket.as_raw_fd(), &mut buffers, Some(&mut self.control), flags) {
                Ok(message) if message.bytes == 0 => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(message) => {
                    let count = message.bytes;
                    for control in message.cmsgs()? {
                        if let ControlMessageOwned::ScmRights(raw) = control {
                            // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
                            descriptors.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
                        }
                    }
                    self.ahead.extend_from_slice(&bytes[..count]);
                }
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn wait(&self, events: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut [PollFd::new(self.socket.as_fd(), events)], left, None) {
            Ok(0) => Err(ErrorKind::TimedOut.into()),
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}")));
    }
    Ok(length)
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}
