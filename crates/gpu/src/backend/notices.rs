//! Words of host memory through which kernels tell the host something that it need not wait for.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// A ring of words that both the host and the device can address.
///
/// Each ticket is issued once, and a kernel posts it by storing it in its word. A later ticket may take that word over, so
/// the host can miss a notice that it asks for late. It never sees one that was not posted, and never forgets one that it saw.
pub struct Notices {
    words: &'static [AtomicU64],
    /// Where the device finds them.
    address: u64,
    issued: AtomicU64,
}

/// One notice.
pub(crate) struct Ticket {
    /// What a kernel stores, and where.
    pub(crate) number: u64,
    pub(crate) address: u64,
    was_seen: AtomicBool,
}

impl Notices {
    /// A ring of at least one word, all zero.
    ///
    /// # Safety
    ///
    /// The device's kernels must be able to write the words at `address`.
    pub unsafe fn new(words: &'static [AtomicU64], address: u64) -> Self {
        Self { words, address, issued: AtomicU64::new(0) }
    }

    fn place(&self, number: u64) -> usize {
        (number % self.words.len() as u64) as usize
    }

    pub(crate) fn issue(&self) -> Ticket {
        let number = self.issued.fetch_add(1, Relaxed) + 1;
        let address = self.address + (size_of::<u64>() * self.place(number)) as u64;
        Ticket { number, address, was_seen: AtomicBool::new(false) }
    }

    pub(crate) fn is_posted(&self, ticket: &Ticket) -> bool {
        let is_there = self.words[self.place(ticket.number)].load(Relaxed) == ticket.number;
        ticket.was_seen.fetch_or(is_there, Relaxed) || is_there
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_never_taken_for_another_in_its_word_and_stays_seen() {
        static WORDS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
        // SAFETY: no kernel runs.
        let notices = unsafe { Notices::new(&WORDS, 0) };
        let issued = [(); 4].map(|()| notices.issue());
        let post = |ticket: &Ticket| WORDS[ticket.address as usize / 8].store(ticket.number, Relaxed);
        let posted = || issued.each_ref().map(|ticket| notices.is_posted(ticket));
        assert_eq!(posted(), [false; 4]);
        post(&issued[0]);
        assert_eq!(posted(), [true, false, false, false]);
        issued[2..].iter().for_each(post);
        assert_eq!(posted(), [true, false, true, true]);
    }
}
