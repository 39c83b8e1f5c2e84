//! Reading allocation traces and lists of sizes. `docs/replay.md` has the formats.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The largest file that is read: about 20 million operations.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// A valid trace: each free follows its allocation, and comes once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub operations: Vec<Operation>,
    /// The line of each operation, counted from 1.
    pub lines: Vec<usize>,
    /// The number of allocations. Each has its own slot, numbered in order from 0.
    pub slot_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Allocate { slot: usize, size: u64, alignment: u64 },
    Free { slot: usize },
    Frame,
}

/// One line of a `.sizes` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub size: u64,
    pub alignment: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: Cause },
}

/// What is wrong with a line. Quoted text is cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("unknown operation {0:?}; expected `a ID SIZE ALIGN`, `f ID` or `frame`")]
    UnknownOperation(String),
    #[error("{0} is missing")]
    MissingField(&'static str),
    #[error("unexpected extra field {0:?}; a comment starts with `#`")]
    ExtraField(String),
    #[error("{field} is {text:?}, but it must be a whole number from 0 to 2^64 - 1, in digits")]
    BadNumber { field: &'static str, text: String },
    #[error("ALIGN is {0}, but it must be a power of two")]
    BadAlignment(u64),
    #[error("id {id} is still live: line {earlier} allocated it")]
    AlreadyLive { id: u64, earlier: usize },
    #[error("id {0} is freed, but was never allocated")]
    UnknownId(u64),
    #[error("id {id} is freed twice: line {earlier} freed it")]
    DoubleFree { id: u64, earlier: usize },
}

/// Reads a `.trace` file.
pub fn read(path: impl AsRef<Path>) -> Result<Trace, TraceError> {
    parse(&read_text(path.as_ref())?)
}

/// Reads a `.sizes` file.
pub fn read_sizes(path: impl AsRef<Path>) -> Result<Vec<Block>, TraceError> {
    parse_sizes(&read_text(path.as_ref())?)
}

/// Parses the text of a `.trace` file. An id may be used again once it is freed.
pub fn parse(text: &str) -> Result<Trace, TraceError> {
    let mut trace = Trace::default();
    // For each id, the line that last named it, and its slot while it is live.
    let mut ids: HashMap<u64, (usize, Option<usize>)> = HashMap::new();
    for_each_line(text, |line, fields| {
        let name = fields.text("the operation")?;
        let operation = if name.eq_ignore_ascii_case("a") {
            let (id, slot) = (fields.number("ID")?, trace.slot_count);
            let Block { size, alignment } = fields.block()?;
            if let Some((earlier, Some(_))) = ids.insert(id, (line, Some(slot))) {
                return Err(Cause::AlreadyLive { id, earlier });
            }
            trace.slot_count += 1;
            Operation::Allocate { slot, size, alignment }
        } else if name.eq_ignore_ascii_case("f") {
            let id = fields.number("ID")?;
            let (earlier, slot) = ids.insert(id, (line, None)).ok_or(Cause::UnknownId(id))?;
            Operation::Free { slot: slot.ok_or(Cause::DoubleFree { id, earlier })? }
        } else if name.eq_ignore_ascii_case("frame") {
            Operation::Frame
        } else {
            return Err(Cause::UnknownOperation(excerpt(name)));
        };
        trace.operations.push(operation);
        trace.lines.push(line);
        Ok(())
    })?;
    Ok(trace)
}

/// Parses the text of a `.sizes` file.
pub fn parse_sizes(text: &str) -> Result<Vec<Block>, TraceError> {
    let mut blocks = Vec::new();
    for_each_line(text, |_, fields| fields.block().map(|block| blocks.push(block)))?;
    Ok(blocks)
}

fn read_text(path: &Path) -> Result<String, TraceError> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(TraceError::TooLarge);
    }
    // A byte order mark overrides the encoding named here.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Calls `visit` for each line that has fields, and refuses those that it leaves unread.
fn for_each_line(
    text: &str,
    mut visit: impl FnMut(usize, &mut Fields) -> Result<(), Cause>,
) -> Result<(), TraceError> {
    // A lone CR ends a line too, or a leading comment would hide the whole of such a file.
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    for (line, text) in (1..).zip(lines) {
        let content = text.split_once('#').map_or(text, |(content, _)| content).trim();
        if !content.is_empty() {
            let mut fields = Fields(content.split_whitespace());
            let outcome = visit(line, &mut fields).and_then(|()| fields.end());
            outcome.map_err(|cause| TraceError::Line { line, cause })?;
        }
    }
    Ok(())
}

struct Fields<'a>(std::str::SplitWhitespace<'a>);

impl<'a> Fields<'a> {
    fn text(&mut self, field: &'static str) -> Result<&'a str, Cause> {
        self.0.next().ok_or(Cause::MissingField(field))
    }

    fn number(&mut self, field: &'static str) -> Result<u64, Cause> {
        let text = self.text(field)?;
        text.parse().map_err(|_| Cause::BadNumber { field, text: excerpt(text) })
    }

    fn block(&mut self) -> Result<Block, Cause> {
        let (size, alignment) = (self.number("SIZE")?, self.number("ALIGN")?);
        if !alignment.is_power_of_two() {
            return Err(Cause::BadAlignment(alignment));
        }
        Ok(Block { size, alignment })
    }

    fn end(mut self) -> Result<(), Cause> {
        self.0.next().map_or(Ok(()), |extra| Err(Cause::ExtraField(excerpt(extra))))
    }
}

/// The start of a field, which in a binary file can be megabytes long.
fn excerpt(text: &str) -> String {
    text.chars().take(32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "a 7 10 4\na 900 0 256\nframe\nf 7\na 7 3 1\n";

    #[test]
    fn each_allocation_gets_the_next_slot_even_when_its_id_is_reused() {
        let trace = parse(CLEAN).unwrap();
        let expected = [
            Operation::Allocate { slot: 0, size: 10, alignment: 4 },
            Operation::Allocate { slot: 1, size: 0, alignment: 256 },
            Operation::Frame,
            Operation::Free { slot: 0 },
            Operation::Allocate { slot: 2, size: 3, alignment: 1 },
        ];
        assert_eq!(trace.operations, expected);
        assert_eq!(trace.slot_count, 3);
    }

    #[test]
    fn an_untidy_text_reads_like_a_clean_one_and_keeps_its_line_numbers() {
        let untidy =
            "\u{feff}# é\r\n\r\n A\t7  10 4 # x\r\na 900 0 256#\r\n\t\nFrame\rF 7\na 7 3 1";
        let trace = parse(untidy).unwrap();
        assert_eq!(trace.operations, parse(CLEAN).unwrap().operations);
        assert_eq!(trace.lines, [3, 4, 6, 7, 8]);
    }

    #[test]
    fn a_utf16_file_reads_like_a_utf8_one() {
        let path = std::env::temp_dir().join(format!("utf16-{}.trace", std::process::id()));
        let text = format!("\u{feff}{CLEAN}");
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(&path, bytes).unwrap();
        let trace = read(&path);
        std::fs::remove_file(path).unwrap();
        assert_eq!(trace.unwrap(), parse(CLEAN).unwrap());
    }

    #[test]
    fn a_bad_line_gives_its_number_and_cause() {
        let bad_size = |text: &str| Cause::BadNumber { field: "SIZE", text: text.into() };
        let cases = [
            ("r 1 8", Cause::UnknownOperation("r".into())),
            (&"x".repeat(1000), Cause::UnknownOperation("x".repeat(32))),
            ("a 3 8", Cause::MissingField("ALIGN")),
            ("f", Cause::MissingField("ID")),
            ("frame 2", Cause::ExtraField("2".into())),
            ("a 3 -8 4", bad_size("-8")),
            ("a 3 1,024 4", bad_size("1,024")),
            ("a 3 18446744073709551616 4", bad_size("18446744073709551616")),
            ("a 3 8 12", Cause::BadAlignment(12)),
            ("a 3 8 0", Cause::BadAlignment(0)),
            ("a 1 8 4", Cause::AlreadyLive { id: 1, earlier: 1 }),
            ("f 3", Cause::UnknownId(3)),
            ("f 2", Cause::DoubleFree { id: 2, earlier: 3 }),
        ];
        for (text, expected) in cases {
            match parse(&format!("a 1 8 4\na 2 8 4\nf 2\n\n{text}\nframe")) {
                Err(TraceError::Line { line: 5, cause }) => assert_eq!(cause, expected),
                other => panic!("{text}: {other:?}"),
            }
        }
    }

    #[test]
    fn sizes_follow_the_same_rules() {
        let blocks = parse_sizes("# scene\r\n1152\t4\r\n\r\n6 2 # indices\r\n").unwrap();
        assert_eq!(blocks, [Block { size: 1152, alignment: 4 }, Block { size: 6, alignment: 2 }]);
        let error = parse_sizes("8 4\n8 3").unwrap_err();
        assert_eq!(error.to_string(), "line 2: ALIGN is 3, but it must be a power of two");
    }
}
