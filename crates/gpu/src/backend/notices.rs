//! Words of host memory through which kernels tell the host something that it need not wait for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A ring of words that both the host and the device can address.
///
/// Each ticket is issued once, and a kernel posts it by storing it in its word. A later ticket may take that word over, so
/// the host can miss a notice, but never sees one that was not posted.
pub struct Notices {
    words: &'static [AtomicU64],
    /// Where the device finds them.
    address: u64,
    issued: AtomicU64,
}

/// The number of one notice.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(pub(crate) u64);

impl Notices {
    /// A ring of at least one word, all zero.
    ///
    /// # Safety
    ///
    /// The device's kernels must be able to write the words at `address`.
    pub unsafe fn new(words: &'static [AtomicU64], address: u64) -> Self {
        Self { words, address, issued: AtomicU64::new(0) }
    }

    fn place(&self, ticket: Ticket) -> usize {
        (ticket.0 % self.words.len() as u64) as usize
    }

    /// A new ticket, and the address at which a kernel posts it.
    pub(crate) fn issue(&self) -> (Ticket, u64) {
        let ticket = Ticket(self.issued.fetch_add(1, Relaxed) + 1);
        (ticket, self.address + (size_of::<u64>() * self.place(ticket)) as u64)
    }

    pub(crate) fn is_posted(&self, ticket: Ticket) -> bool {
        self.words[self.place(ticket)].load(Relaxed) == ticket.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_never_taken_for_another_in_its_word() {
        static WORDS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
        // SAFETY: no kernel runs.
        let notices = unsafe { Notices::new(&WORDS, 0) };
        let issued = [(); 3].map(|()| notices.issue());
        let post = |(ticket, address): (Ticket, u64)| WORDS[address as usize / 8].store(ticket.0, Relaxed);
        let posted = || issued.map(|(ticket, _)| notices.is_posted(ticket));
        assert_eq!(posted(), [false; 3]);
        post(issued[0]);
        assert_eq!(posted(), [true, false, false]);
        post(issued[2]);
        assert_eq!(posted(), [false, false, true]);
    }
}
