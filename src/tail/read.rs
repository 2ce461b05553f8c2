//! Reads one log: splits it into frames, joins them into lines, and hands each line to admission.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use memchr::memmem::Finder;

use super::frame::{self, Frame};
use super::log::{Log, Run};
use crate::admit::{Admitter, GateId, LineVerdict, RawLine, Reason, Scan};
use crate::clock::is_plausible;
use crate::provenance::{Gap, GapReason, LogId, Origin, Place, Tally};

/// Small enough to stay in a core's cache between the copy and the searches.
const READ_BYTES: usize = 64 << 10;
const SHORTEST_STRETCH: usize = 1024;
/// What a runtime's wrapping may add to a line.
const FRAME_BYTES: usize = 128 << 10;

/// One thread's admitter and buffers, shared by every log that it reads.
pub struct Reader {
    pub admitter: Admitter,
    /// Grows to hold one frame, and no further than the longest line allows.
    buffer: Vec<u8>,
    decoded: Vec<u8>,
}

impl Reader {
    pub fn new(admitter: Admitter) -> Self {
        Self {
            admitter,
            buffer: Vec::new(),
            decoded: Vec::new(),
        }
    }

    /// Records a gap that starts after the last line read.
    pub(super) fn gap(
        &mut self,
        tally: &mut Tally,
        file: Option<(&str, u64)>,
        reason: GapReason,
        to: Timestamp,
    ) {
        let gap = Gap {
            reason,
            from: tally.read_to.map(|from| from.min(to)),
            to: tally.read_to.map_or(to, |t| t.max(to)),
        };
        let log = LogId {
            origin: tally.origin.clone(),
            file: file.map(|(id, _)| id.to_owned()),
        };
        tracing::warn!(source = %tally.origin, %reason, "records may have been missed; recording a gap");
        self.admitter
            .gap(&Arc::new(log), file.map_or(0, |(_, offset)| offset), &gap);
        tally.gaps.push(gap);
    }
}

/// What may follow the present end of a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// More may be written, so a last line with no newline waits for the rest.
    Open,
    /// The agent is about to stop, so such a line is taken if it is a whole record.
    LastLook,
    /// It can't grow, so such a line is judged as it stands.
    Final,
}

pub(super) struct Pass<'a> {
    pub reader: &'a mut Reader,
    pub tally: &'a mut Tally,
    pub log: &'a mut Log,
    /// The files before it, in which an unfinished line may start.
    pub earlier: &'a [Log],
    /// By stream. `None` for one that no source names.
    pub gates: [Option<GateId>; 2],
    pub name: Arc<LogId>,
    pub now: Timestamp,
}

impl Pass<'_> {
    fn longest_frame(&self) -> usize {
        self.reader.admitter.max_line() + FRAME_BYTES
    }

    /// Reads until the budget is spent or the file ends, and tells whether it ended.
    pub fn read(&mut self, size: u64, ending: Ending, budget: &mut u64) -> io::Result<bool> {
        let (mut buffer, mut decoded) = (
            std::mem::take(&mut self.reader.buffer),
            std::mem::take(&mut self.reader.decoded),
        );
        let start = self.log.offset;
        let outcome = self.read_with(
            &mut buffer,
            &mut decoded,
            size,
            ending,
            start.saturating_add(*budget),
        );
        if self.log.offset > start {
            self.tally.add_range(&self.log.id, start, self.log.offset);
            *budget = budget.saturating_sub(self.log.offset - start);
        }
        if self.log.unzip.is_none() {
            // Thousands of containers may each have an unfinished line. Only gzip makes reading one again dear.
            self.log
                .runs
                .iter_mut()
                .flatten()
                .for_each(|run| run.text = Vec::new());
        }
        (self.reader.buffer, self.reader.decoded) = (buffer, decoded);
        outcome
    }

    fn read_with(
        &mut self,
        buffer: &mut Vec<u8>,
        decoded: &mut Vec<u8>,
        size: u64,
        ending: Ending,
        stop: u64,
    ) -> io::Result<bool> {
        let file = self.log.open.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let is_gz = file.name.is_gz;
        let may_be_truncated =
            file.name.is_live && !matches!(self.tally.origin, Origin::Pod { .. });
        let (mut source, carried) = match self.log.unzip.take() {
            Some(unzip) => unzip,
            None => (file.read_from(self.log.offset)?, Vec::new()),
        };
        let mut filled = carried.len();
        buffer.resize(buffer.len().max(filled), 0);
        buffer[..filled].copy_from_slice(&carried);
        loop {
            buffer.resize(buffer.len().max(filled + READ_BYTES), 0);
            let count = source.read(&mut buffer[filled..filled + READ_BYTES])?;
            // These bytes may be of what was written after a truncation. The next turn will deal with that.
            if may_be_truncated && !self.log.is_intact() {
                return Ok(false);
            }
            filled += count;
            let has_ended = count == 0 || (!is_gz && self.log.offset + filled as u64 >= size);
            let used = self.split(
                &buffer[..filled],
                decoded,
                if has_ended { ending } else { Ending::Open },
            );
            self.log.offset += used as u64;
            buffer.copy_within(used..filled, 0);
            filled -= used;
            if has_ended {
                return Ok(true);
            }
            if self.log.offset >= stop {
                self.log.unzip = is_gz.then(|| (source, buffer[..filled].to_vec()));
                return Ok(false);
            }
        }
    }

    /// Takes every whole frame, and returns how many bytes that was.
    fn split(&mut self, buffer: &[u8], decoded: &mut Vec<u8>, ending: Ending) -> usize {
        let is_framed = matches!(self.tally.origin, Origin::Pod { .. });
        let (mut start, mut last, mut scans) = (0, 0..0, [Scan::default(), Scan::default()]);
        if self.log.is_skipping {
            let end = memchr::memchr(b'\n', buffer);
            (self.log.is_skipping, start) =
                (end.is_none(), end.map_or(buffer.len(), |end| end + 1));
        }
        let mut from = 0;
        loop {
            if let Some(line) = is_framed
                .then(|| self.pass_noise(buffer, start, &mut from, &mut scans))
                .flatten()
            {
                (start, last) = (line.end + 1, line);
            }
            let Some(end) = memchr::memchr(b'\n', &buffer[start..]).map(|end| start + end) else {
                break;
            };
            if buffer[start] == 0 {
                start = self.pass_nuls(buffer, start..end, &last, is_framed);
            }
            last = start..end;
            self.frame(buffer, start..end, is_framed, &mut scans, decoded);
            start = end + 1;
        }
        if buffer.get(start) == Some(&0) {
            start = self.pass_nuls(buffer, start..buffer.len(), &last, is_framed);
        }
        let is_too_long = buffer.len() - start > self.longest_frame();
        let takes_rest = match ending {
            Ending::Open => false,
            Ending::LastLook => self.is_whole_record(&buffer[start..], is_framed, decoded),
            Ending::Final => start < buffer.len(),
        };
        if is_too_long || takes_rest {
            last = start..buffer.len();
            self.frame(buffer, last.clone(), is_framed, &mut scans, decoded);
            (self.log.is_skipping, start) = (is_too_long, buffer.len());
        }
        self.note_time(&buffer[last], is_framed);
        start
    }

    /// Whether a last line lacks only its newline.
    fn is_whole_record(&self, line: &[u8], is_framed: bool, decoded: &mut Vec<u8>) -> bool {
        if !is_framed {
            return RawLine::new(line).is_whole_object();
        }
        let frame = frame::parse(line)
            .filter(|frame| !frame.is_partial && self.log.runs[frame.stream].is_none());
        frame
            .and_then(|frame| frame.text(line, decoded))
            .is_some_and(|text| RawLine::new(text).is_whole_object())
    }

    /// Counts a stretch of lines as noise without looking at each, if no marker, partial frame or NUL is in it.
    /// Returns its last line. It does not try before `from`.
    #[inline]
    fn pass_noise(
        &mut self,
        buffer: &[u8],
        start: usize,
        from: &mut usize,
        scans: &mut [Scan; 2],
    ) -> Option<Range<usize>> {
        static PARTIAL: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(" P"));
        if start < *from
            || !buffer.get(start)?.is_ascii_digit()
            || self.log.runs.iter().any(Option::is_some)
        {
            return None;
        }
        let admitter = &self.reader.admitter;
        let hits = (0..2).filter_map(|stream| {
            Some(admitter.next_hit(
                self.gates[stream]?,
                &mut scans[self.scan_of(stream)],
                RawLine::new(buffer),
                start,
            ))
        });
        let end = hits.fold(buffer.len().min(start + admitter.max_line()), usize::min);
        let mut stretch = buffer
            .get(start..end)
            .filter(|stretch| stretch.len() >= SHORTEST_STRETCH)?;
        stretch = &stretch[..PARTIAL.find(stretch).unwrap_or(stretch.len())];
        stretch = &stretch[..memchr::memchr(0, stretch).unwrap_or(stretch.len())];
        if stretch.len() < SHORTEST_STRETCH {
            // Text can be full of either, and then trying again at each line would cost more than it saves.
            *from = start + 8 * SHORTEST_STRETCH;
        }
        let mut ends = memchr::memchr_iter(b'\n', stretch);
        let (end, before) = (ends.next_back()?, ends.next_back());
        self.tally
            .add_noise(1 + u64::from(before.is_some()) + ends.count() as u64);
        Some(start + before.map_or(0, |before| before + 1)..start + end)
    }

    /// Streams that admit the same schemas share a scan.
    fn scan_of(&self, stream: usize) -> usize {
        usize::from(self.gates[stream] != self.gates[0])
    }

    /// The runtime's time for a line, unless it is a wild one.
    fn time_of(&self, line: &[u8], is_framed: bool) -> Option<Timestamp> {
        let frame = frame::parse(line).filter(|_| is_framed)?;
        frame::time(&line[frame.time]).filter(|time| is_plausible(*time, self.now))
    }

    fn note_time(&mut self, line: &[u8], is_framed: bool) {
        self.tally.read_to = self.time_of(line, is_framed).or(self.tally.read_to);
    }

    /// Returns where the NULs at the start of `line` end.
    #[cold]
    fn pass_nuls(
        &mut self,
        buffer: &[u8],
        line: Range<usize>,
        last: &Range<usize>,
        is_framed: bool,
    ) -> usize {
        let end = line.start
            + buffer[line.clone()]
                .iter()
                .take_while(|byte| **byte == 0)
                .count();
        let offset = self.log.offset + line.start as u64;
        if self.log.nuls_end.replace(self.log.offset + end as u64) != Some(offset) {
            self.end_runs();
            self.note_time(&buffer[last.clone()], is_framed);
            let to = self
                .time_of(&buffer[end..line.end], is_framed)
                .unwrap_or(self.now);
            self.reader.gap(
                self.tally,
                Some((&self.log.id, offset)),
                GapReason::NulRun,
                to,
            );
        }
        end
    }

    #[inline(always)]
    fn frame(
        &mut self,
        buffer: &[u8],
        range: Range<usize>,
        is_framed: bool,
        scans: &mut [Scan; 2],
        decoded: &mut Vec<u8>,
    ) {
        let line = &buffer[range.clone()];
        let offset = self.log.offset + range.start as u64;
        let plain = Frame {
            stream: 0,
            is_partial: false,
            time: 0..0,
            text: 0..line.len(),
            is_quoted: false,
        };
        let Some(frame) = (if is_framed {
            frame::parse(line)
        } else {
            Some(plain)
        }) else {
            return self.unframed(line, offset);
        };
        let Some(gate) = self.gates[frame.stream] else {
            return self.tally.add_noise(u64::from(!frame.is_partial));
        };
        if frame.is_partial || self.log.runs[frame.stream].is_some() {
            return self.join(frame, line, decoded, offset);
        }
        let (scan, admitter) = (self.scan_of(frame.stream), &self.reader.admitter);
        let may_matter = match frame.is_quoted {
            false => admitter.may_matter(
                gate,
                &mut scans[scan],
                RawLine::new(buffer),
                range.start + frame.text.start..range.end,
            ),
            true => admitter.may_matter_quoted(gate, RawLine::new(&line[frame.text.clone()])),
        };
        match may_matter.then(|| frame.text(line, decoded)) {
            None => self.tally.add_noise(1),
            Some(Some(text)) => self.admit(gate, &line[frame.time], text, offset),
            Some(None) => self.unframed(line, offset),
        }
    }

    #[inline(never)]
    fn admit(&mut self, gate: GateId, time: &[u8], text: &[u8], offset: u64) {
        let time = Some(time)
            .filter(|time| !time.is_empty())
            .and_then(frame::time)
            .unwrap_or(self.now);
        let verdict = self.reader.admitter.admit(
            gate,
            RawLine::new(text),
            Place {
                log: &self.name,
                offset,
                time,
            },
        );
        self.reader.admitter.count(verdict, time, self.tally);
    }

    #[cold]
    fn unframed(&mut self, line: &[u8], offset: u64) {
        let admitter = &mut self.reader.admitter;
        let place = Place {
            log: &self.name,
            offset,
            time: self.tally.read_to.unwrap_or(self.now),
        };
        let verdict = match self
            .gates
            .iter()
            .flatten()
            .any(|gate| admitter.may_matter_quoted(*gate, RawLine::new(line)))
        {
            true if line.len() > admitter.max_line() => admitter.reject(Reason::TooLong, place),
            true => admitter.reject(Reason::Unframed, place),
            false => LineVerdict::Noise,
        };
        admitter.count(verdict, place.time, self.tally);
    }

    #[cold]
    fn join(&mut self, frame: Frame, line: &[u8], decoded: &mut Vec<u8>, offset: u64) {
        let (Some(text), end) = (frame.text(line, decoded), offset + line.len() as u64 + 1) else {
            return self.unframed(line, offset);
        };
        let run = self.log.runs[frame.stream].get_or_insert_with(|| {
            let time = frame::time(&line[frame.time.clone()]).unwrap_or(self.now);
            Run {
                time,
                length: 0,
                spans: Vec::new(),
                text: Vec::new(),
            }
        });
        let is_whole = run.text.len() == run.length;
        run.length = run.length.saturating_add(text.len());
        if run.length > self.reader.admitter.max_line() {
            // Only its start is still needed, for the rejection.
            run.text = Vec::new();
            run.spans.truncate(1);
        } else if is_whole {
            run.text.extend_from_slice(text);
        }
        match run.spans.last_mut() {
            Some((id, _, to)) if *id == self.log.id => *to = end,
            _ => run.spans.push((self.log.id.clone(), offset, end)),
        }
        if !frame.is_partial {
            self.end_run(frame.stream);
        }
    }

    /// Judges each unfinished line as it stands.
    pub fn end_runs(&mut self) {
        (0..2).for_each(|stream| self.end_run(stream));
    }

    fn end_run(&mut self, stream: usize) {
        let (Some(mut run), Some(gate)) = (self.log.runs[stream].take(), self.gates[stream]) else {
            return;
        };
        let (file, offset, _) = run.spans[0].clone();
        let is_too_long = run.length > self.reader.admitter.max_line();
        if !is_too_long && run.text.len() < run.length && !self.read_again(stream, &mut run) {
            self.tally.add_noise(1);
            self.tally.read_to = Some(run.time);
            return self.reader.gap(
                self.tally,
                Some((&file, offset)),
                GapReason::DeletedUnread,
                self.now,
            );
        }
        let is_here = file == self.log.id;
        let log = if is_here {
            self.name.clone()
        } else {
            Arc::new(LogId {
                origin: self.name.origin.clone(),
                file: Some(file),
            })
        };
        let (admitter, place) = (
            &mut self.reader.admitter,
            Place {
                log: &log,
                offset,
                time: run.time,
            },
        );
        let verdict = match RawLine::new(&run.text) {
            _ if is_too_long => admitter.reject(Reason::TooLong, place),
            line if admitter.may_matter_alone(gate, line) => admitter.admit(gate, line, place),
            _ => LineVerdict::Noise,
        };
        admitter.count(verdict, run.time, self.tally);
    }

    fn read_again(&self, stream: usize, run: &mut Run) -> bool {
        run.text.clear();
        let is_read = run.spans.iter().all(|(id, from, to)| {
            let log = self
                .earlier
                .iter()
                .chain([&*self.log])
                .find(|log| log.id == *id);
            log.is_some_and(|log| {
                log.read_again(stream, (*from, *to), self.longest_frame(), &mut run.text)
                    .is_ok()
            })
        });
        is_read && run.text.len() == run.length
    }
}
