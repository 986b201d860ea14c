//! How a file writes its numbers.

use crate::{Cause, error::quoted};

/// What people and programs write for a value that they do not have.
const MISSING: &[&str] = &["", "-", "na", "n/a", "null", "none", "-nan(ind)", "-1.#ind", "1.#qnan"];
pub const SPREADSHEET_ERRORS: &[&str] = &["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
/// Marks between groups of digits that mean nothing else.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '\u{2019}'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notation {
    decimals: &'static [char],
    /// The point or comma that groups digits in threes.
    group: Option<char>,
}

impl Notation {
    const POINT: Self = Self { decimals: &['.'], group: None };
    const COMMA: Self = Self { decimals: &[','], group: None };
    pub const EITHER: Self = Self { decimals: &['.', ','], group: None };
    const GROUPED_POINT: Self = Self { group: Some(','), ..Self::POINT };
    const GROUPED_COMMA: Self = Self { group: Some('.'), ..Self::COMMA };

    pub fn with_decimal(mark: char) -> Result<Self, Cause> {
        match mark {
            '.' => Ok(Self::GROUPED_POINT),
            ',' => Ok(Self::GROUPED_COMMA),
            _ => Err(Cause::Decimal(format!("the decimal mark cannot be {mark:?}; it is '.' or ','"))),
        }
    }

    /// The notation that some cells show, each given with its line's number.
    ///
    /// `1,234` alone shows none, unless the file is of a kind that `favours_commas`.
    pub fn shown_by(cells: &[(u64, &str)], favours_commas: bool) -> Result<Self, Cause> {
        let numbers = || cells.iter().filter(|(_, cell)| Self::is_number(cell));
        let Some(&(line, with_comma)) = numbers().find(|(_, cell)| cell.contains(',')) else {
            return Ok(Self::POINT);
        };
        let shows = |notation: Self, unlike: Self| {
            numbers().any(|(_, cell)| notation.parse(cell).is_some() && unlike.parse(cell).is_none())
        };
        Ok(match (shows(Self::POINT, Self::GROUPED_COMMA), shows(Self::COMMA, Self::GROUPED_POINT)) {
            _ if shows(Self::GROUPED_POINT, Self::EITHER) => Self::GROUPED_POINT,
            _ if shows(Self::GROUPED_COMMA, Self::EITHER) => Self::GROUPED_COMMA,
            (true, true) => Self::EITHER,
            (false, true) => Self::COMMA,
            (false, false) if favours_commas => Self::COMMA,
            _ => return Err(Self::doubt(line, with_comma)),
        })
    }

    pub fn doubt(line: u64, cell: &str) -> Cause {
        let cell = quoted(cell);
        Cause::Decimal(format!("line {line} has {cell}, whose mark could start decimals or group thousands"))
    }

    /// Whether a cell is a number in any notation.
    pub fn is_number(cell: &str) -> bool {
        [Self::GROUPED_POINT, Self::GROUPED_COMMA].iter().any(|notation| notation.parse(cell).is_some())
    }

    pub fn is_missing(cell: &str) -> bool {
        MISSING.iter().chain(SPREADSHEET_ERRORS).any(|word| word.eq_ignore_ascii_case(cell))
    }

    pub fn parse(self, cell: &str) -> Option<f64> {
        if let Some(value) = self.decimals.contains(&'.').then(|| cell.parse().ok()).flatten() {
            return Some(value);
        }
        let (sign, digits) = cell.strip_prefix(['-', '\u{2212}']).map_or(("", cell), |digits| ("-", digits));
        let digits = digits.strip_prefix('+').unwrap_or(digits);
        let separates = |letter: char| SPACERS.contains(&letter) || Some(letter) == self.group;
        let end = digits.find(|letter: char| !letter.is_ascii_digit() && !separates(letter));
        let (whole, rest) = digits.split_at(end.unwrap_or(digits.len()));
        if let Some((first, groups)) = whole.split_once(separates) {
            let is_grouped =
                (1..=3).contains(&first.len()) && groups.split(separates).all(|group| group.len() == 3);
            (is_grouped && !first.starts_with('0')).then_some(())?;
        }
        let mut plain = String::with_capacity(cell.len());
        plain.extend(sign.chars().chain(whole.chars().filter(char::is_ascii_digit)));
        for letter in rest.chars() {
            plain.push(match letter {
                '.' | ',' => self.decimals.contains(&letter).then_some('.')?,
                // Fortran's exponent for doubles.
                'D' => 'e',
                '\u{2212}' => '-',
                _ => letter,
            });
        }
        plain.parse().ok()
    }
}
