//! One CSV record, as RFC 4180 writes it.
//!
//! CSV libraries guess their way past a stray quote or a wrong number of columns. Here either means
//! that the text is not the record, since a guess could let one value pose as another.

use crate::admit::escapes::Encoding;
use crate::admit::fast::bytes::{equal, find_any};
use crate::admit::raw_value::{ValueKind, ValueSpan};
use crate::admit::verdict::Fault;

pub(in crate::admit) struct CsvFormat {
    pub separator: u8,
    pub required_columns: usize,
    /// The name of each column, optional or not.
    pub names: Vec<String>,
}

enum Cell {
    /// `end` is at the separator, or at the end of the text.
    Whole {
        value: ValueSpan,
        end: usize,
    },
    /// Its quotes never close, as when it has a line break and goes on in the next line.
    Open,
    Broken,
}

impl CsvFormat {
    /// A header, which repeats the names of the columns, is no record.
    #[inline]
    pub fn cut(&self, text: &[u8], at: usize, values: &mut [Option<ValueSpan>]) -> bool {
        let is_its_name =
            |(value, name): (&ValueSpan, &String)| equal(value.within(text).raw, name.as_bytes());
        self.cut_cells(text, at, values)
            && !values.iter().flatten().zip(&self.names).all(is_its_name)
    }

    /// An open cell costs itself and the columns after it, so that a line break in a value can't
    /// erase the record. A text with no whole cell is more likely the rest of such a value.
    #[inline]
    fn cut_cells(&self, text: &[u8], mut at: usize, values: &mut [Option<ValueSpan>]) -> bool {
        for column in 0..values.len() {
            let cell = match text.get(at) {
                Some(b'"') => self.quoted_cell(text, at + 1),
                _ => self.bare_cell(text, at),
            };

            match cell {
                Cell::Whole { value, end } => {
                    values[column] = Some(value);
                    if end == text.len() {
                        return column + 1 >= self.required_columns;
                    }
                    at = end + 1;
                }
                Cell::Open => {
                    let lost = column..self.required_columns.max(column + 1);
                    values[lost].fill(Some(ValueSpan::unreadable(Fault::CutShort)));
                    return column > 0;
                }
                Cell::Broken => return false,
            }
        }
        false
    }

    #[inline]
    fn bare_cell(&self, text: &[u8], start: usize) -> Cell {
        let end = match find_any([self.separator, b'"'], &text[start..]) {
            Some(length) if text[start + length] == b'"' => return Cell::Broken,
            Some(length) => start + length,
            None => text.len(),
        };
        let value = ValueSpan::new(ValueKind::Text, start..end);
        Cell::Whole { value, end }
    }

    fn quoted_cell(&self, text: &[u8], start: usize) -> Cell {
        let mut kind = ValueKind::Text;
        let mut at = start;
        while let Some(length) = find_any([b'"'], &text[at..]) {
            let quote = at + length;
            match text.get(quote + 1) {
                Some(b'"') => {
                    kind = ValueKind::EscapedText(Encoding::DoubledQuote);
                    at = quote + 2;
                }
                Some(next) if *next != self.separator => return Cell::Broken,
                _ => {
                    return Cell::Whole {
                        value: ValueSpan::new(kind, start..quote),
                        end: quote + 1,
                    };
                }
            }
        }
        Cell::Open
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::formats::show;

    /// With three columns, and a fourth that is optional.
    fn cut(text: &str) -> Option<String> {
        let format = CsvFormat {
            separator: b',',
            required_columns: 3,
            names: ["k", "l", "m", "n"].map(String::from).to_vec(),
        };
        let mut values = [None; 4];
        format
            .cut(text.as_bytes(), 0, &mut values)
            .then(|| show(text, &values))
    }

    #[test]
    fn a_quoted_cell_may_hold_separators_and_quotes() {
        assert_eq!(cut(r#"a,"b,""c""","#).unwrap(), r#"a|b,"c"||-"#);
        assert_eq!(cut(r#","",c,d"#).unwrap(), "||c|d");
    }

    #[test]
    fn an_open_cell_costs_itself_and_what_follows() {
        assert_eq!(cut(r#"a,"b,c"""#).unwrap(), "a|?|?|-");
    }

    #[test]
    fn a_header_is_no_record() {
        assert_eq!(cut("k,l,m"), None);
        assert_eq!(cut(r#""k","l","m","n""#), None);
        assert_eq!(cut("k,l,x").unwrap(), "k|l|x|-");
    }

    #[test]
    fn nothing_is_guessed() {
        for text in ["a,b", "a,b,c,d,e", r#"a,b"x,c"#, r#"a,"b"x,c"#, "", "\""] {
            assert_eq!(cut(text), None, "{text}");
        }
    }
}
