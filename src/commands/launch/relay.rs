//! Passes the processes' output on, a labelled line at a time.

use crate::sys::{dir::retry, wait};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::JoinHandle;
use std::time::Instant;

/// Bounds the memory for one stream. A longer line is passed on in pieces, each a line.
const LONGEST_LINE: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Errors,
}

/// One stream of one process.
pub struct RelayedPipe {
    pipe: PipeReader,
    stream: Stream,
    label: String,
    unfinished: Vec<u8>,
}

impl RelayedPipe {
    /// Also returns the end for the process to write to.
    pub fn new(stream: Stream, label: &str) -> io::Result<(RelayedPipe, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        Ok((RelayedPipe { pipe, stream, label: label.to_owned(), unfinished: Vec::new() }, writer))
    }

    /// The labelled lines that `bytes` complete.
    fn lines(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let (text, is_complete) = piece.strip_suffix(b"\n").map_or((piece, false), |text| (text, true));
            let (fitting, excess) = text.split_at(text.len().min(LONGEST_LINE - self.unfinished.len()));
            self.unfinished.extend_from_slice(fitting);
            if !excess.is_empty() {
                self.end_line(&mut lines);
                self.unfinished.extend_from_slice(excess);
            }
            if is_complete {
                self.end_line(&mut lines);
            }
        }
        lines
    }

    fn end_line(&mut self, lines: &mut Vec<u8>) {
        lines.extend_from_slice(self.label.as_bytes());
        lines.append(&mut self.unfinished);
        lines.push(b'\n');
    }

    fn pass_on(&mut self, bytes: &[u8]) -> io::Result<()> {
        let lines = self.lines(bytes);
        match self.stream {
            Stream::Output => write_all(io::stdout().as_fd(), &lines),
            Stream::Errors => write_all(io::stderr().as_fd(), &lines),
        }
    }

    fn close(mut self) -> io::Result<()> {
        if self.unfinished.is_empty() { Ok(()) } else { self.pass_on(b"\n") }
    }
}

/// Also waits where somebody has made the stream non-blocking.
fn write_all(stream: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry(|| nix::unistd::write(stream, bytes)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                retry(|| poll(&mut [PollFd::new(stream, PollFlags::POLLOUT)], PollTimeout::NONE))?;
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// One thread does all the writing, so lines never mix, and a stalled reader never delays a stop.
pub struct Relay {
    thread: JoinHandle<io::Result<()>>,
    more_to_come: Option<PipeWriter>,
    ended: PipeReader,
}

impl Relay {
    pub fn start(sources: Vec<RelayedPipe>) -> io::Result<Relay> {
        let (last_call, more_to_come) = io::pipe()?;
        let (ended, running) = io::pipe()?;
        let thread = std::thread::Builder::new().spawn(move || {
            let mut sources = sources;
            let result = copy(&mut sources, &last_call);
            // First, so that a failed write is seen before the SIGPIPEs that closing the pipes causes.
            drop(running);
            result
        })?;
        Ok(Relay { thread, more_to_come: Some(more_to_come), ended })
    }

    /// Readable once the relay has ended, which before `wind_up` means that a write failed.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }

    /// Ends the relay once the pipes are empty. They need not close: one may have been passed to a server.
    pub fn wind_up(&mut self) {
        self.more_to_come = None;
    }

    pub fn join(self) -> io::Result<()> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn copy(sources: &mut Vec<RelayedPipe>, last_call: &PipeReader) -> io::Result<()> {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        // The last call is looked at first, so that whatever was written before it is seen too.
        let pipes = [last_call].into_iter().chain(sources.iter().map(|source| &source.pipe));
        let ready = wait::ready(&pipes.map(AsFd::as_fd).collect::<Vec<_>>(), Instant::now() + super::IDLE)?;
        if ready[0] && !ready[1..].contains(&true) {
            return sources.drain(..).try_for_each(RelayedPipe::close);
        }
        for at in (0..sources.len()).rev().filter(|at| ready[at + 1]) {
            match retry(|| sources[at].pipe.read(&mut buffer))? {
                0 => sources.swap_remove(at).close()?,
                length => sources[at].pass_on(&buffer[..length])?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_broken_only_beyond_the_limit() {
        let lengths = |length: usize| {
            let (mut source, _) = RelayedPipe::new(Stream::Output, "[0] ").unwrap();
            let text = [vec![b'x'; length], b"\n".to_vec()].concat();
            let lines: Vec<_> = text.chunks(READ_SIZE).flat_map(|chunk| source.lines(chunk)).collect();
            lines.split_inclusive(|&byte| byte == b'\n').map(|line| line.len() - 5).collect::<Vec<_>>()
        };
        assert_eq!(lengths(0), [0]);
        assert_eq!(lengths(LONGEST_LINE), [LONGEST_LINE]);
        assert_eq!(lengths(2 * LONGEST_LINE + 1), [LONGEST_LINE, LONGEST_LINE, 1]);
    }
}
