//! As much of Python's literals as the header of a NumPy array uses.

const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Literal<'a> {
    Text(&'a str),
    /// A number, `True` or `False`.
    Word(&'a str),
    /// A list, a tuple, or a dictionary's keys and values in turn.
    Items(Vec<Literal<'a>>),
}

impl<'a> Literal<'a> {
    pub fn parse(mut text: &'a str) -> Option<Self> {
        Self::take(&mut text, 0).filter(|_| text.trim().is_empty())
    }

    /// Takes one literal off the start of `rest`.
    fn take(rest: &mut &'a str, depth: usize) -> Option<Self> {
        let text = (depth <= MAX_DEPTH).then_some(rest.trim_start())?;
        // Python 2 marked its Unicode strings.
        let text = text.strip_prefix('u').unwrap_or(text);
        let close = match text.chars().next()? {
            quote @ ('\'' | '"') => {
                let mut is_escaped = false;
                let is_end = |letter| {
                    let is_end = letter == quote && !is_escaped;
                    is_escaped = letter == '\\' && !is_escaped;
                    is_end
                };
                let (inner, after) = text[1..].split_once(is_end)?;
                *rest = after;
                return Some(Self::Text(inner));
            }
            '(' => ')',
            '[' => ']',
            '{' => '}',
            _ => {
                let (word, after) = text.split_at(text.find(|letter: char| !letter.is_ascii_alphanumeric())?);
                *rest = after;
                return (!word.is_empty()).then_some(Self::Word(word));
            }
        };
        let mut items = Vec::new();
        *rest = &text[1..];
        loop {
            *rest = rest.trim_start_matches([',', ':', ' ', '\n']);
            if let Some(after) = rest.strip_prefix(close) {
                *rest = after;
                return Some(Self::Items(items));
            }
            items.push(Self::take(rest, depth + 1)?);
        }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Self::Items(items) = self { Some(items) } else { None }
    }

    /// A dictionary's value.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.items()?.as_chunks().0.iter().find(|[own, _]| *own == Literal::Text(key)).map(|[_, value]| value)
    }

    /// A tuple of whole numbers.
    pub fn shape(&self) -> Option<Vec<u64>> {
        // Python 2 wrote its long integers with a suffix.
        let extent = |item: &Self| {
            if let Self::Word(word) = item { word.trim_end_matches('L').parse().ok() } else { None }
        };
        self.items()?.iter().map(extent).collect()
    }
}
