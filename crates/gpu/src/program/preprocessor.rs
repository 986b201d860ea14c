//! As much of C's preprocessor as it takes to read declarations.
//!
//! No driver tells the kinds of a kernel's parameters on every backend, so they are read from the text. The bodies of
//! functions are skipped. Only a compiler knows its own macros, such as `__CUDA_ARCH__`, so a branch that depends on one
//! is read as if it were taken, and is marked as [`UNKNOWN`].

use std::{collections::HashMap, mem};

use sparsefold_core::{Result, require};

use super::expression::evaluate;

/// The token that stands wherever the text depends on what only the compiler knows.
pub(super) const UNKNOWN: &str = "@";

/// The dialect's words that a declaration is read by, whatever a prelude makes of them.
const KEPT: [&str; 2] = ["KERNEL", "LOCAL"];

const MOST_TOKENS: usize = 1 << 20;
const MOST_NESTED: usize = 200;

struct Macro {
    parameters: Option<Vec<String>>,
    body: Vec<String>,
}

/// One `#if` that has not ended. A condition is none where it is unknown.
struct Branch {
    is_taken: Option<bool>,
    was_any_taken: Option<bool>,
}

/// A translation unit after its directives have been carried out.
#[derive(Default)]
pub(super) struct Preprocessed {
    /// Its tokens, with nothing between any braces but those of `extern "C"`.
    pub(super) tokens: Vec<String>,
    macros: HashMap<String, Macro>,
    branches: Vec<Branch>,
    /// The tokens since the last directive, which are yet to be expanded.
    pending: Vec<String>,
    depth: usize,
}

pub(super) fn is_identifier(word: &str) -> bool {
    word.starts_with(|letter: char| !letter.is_ascii_digit()) && word.chars().all(is_word_letter)
}

fn is_word_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The tokens of each logical line, each with whether it directly follows the one before.
fn lines(text: &str) -> Vec<Vec<(String, bool)>> {
    const PAIRS: [&str; 10] = ["...", "##", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];
    let text = text.replace("\\\r\n", "").replace("\\\n", "");
    let (mut lines, mut line, mut rest, mut is_joined) = (Vec::new(), Vec::new(), &*text, false);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest[2..].find(end).map_or(rest.len(), |at| at + 2 + end.len());
        let (len, is_token) = match first {
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
            '/' if rest.starts_with("/*") => (through("*/"), false),
            '"' | '\'' => {
                let mut is_escaped = true;
                let end = rest.find(|letter| match mem::take(&mut is_escaped) {
                    true => false,
                    false => {
                        is_escaped = letter == '\\';
                        letter == first || letter == '\n'
                    }
                });
                (end.map_or(rest.len(), |at| at + usize::from(rest[at..].starts_with(first))), true)
            }
            _ if is_word_letter(first) => {
                (rest.find(|letter| !is_word_letter(letter)).unwrap_or(rest.len()), true)
            }
            _ => (
                PAIRS
                    .iter()
                    .find(|pair| rest.starts_with(**pair))
                    .map_or(first.len_utf8(), |pair| pair.len()),
                !first.is_whitespace(),
            ),
        };
        if is_token {
            line.push((rest[..len].to_owned(), is_joined));
        } else if first == '\n' {
            lines.push(mem::take(&mut line));
        }
        (rest, is_joined) = (&rest[len..], is_token);
    }
    lines.push(line);
    lines
}

/// The items of the list in parentheses that `tokens` starts with, and the number of tokens in that list.
pub(super) fn list(tokens: &[String]) -> Option<(Vec<&[String]>, usize)> {
    tokens.first().filter(|first| *first == "(")?;
    let (mut items, mut start, mut depth) = (Vec::new(), 1, 0);
    for (at, token) in tokens.iter().enumerate().skip(1) {
        match token.as_str() {
            "," | ")" if depth == 0 => {
                items.push(&tokens[mem::replace(&mut start, at + 1)..at]);
                if token == ")" {
                    return Some((items, start));
                }
            }
            "(" => depth += 1,
            ")" => depth -= 1,
            _ => {}
        }
    }
    None
}

impl Preprocessed {
    pub(super) fn new(text: &str) -> Result<Self> {
        let mut unit = Self::default();
        for line in lines(text) {
            let has_parameters = line.get(3).is_some_and(|(token, is_joined)| token == "(" && *is_joined);
            let tokens = Vec::from_iter(line.into_iter().map(|(token, _)| token));
            match &*tokens {
                [hash, directive, rest @ ..] if hash == "#" => {
                    unit.flush()?;
                    unit.obey(directive, rest, has_parameters)?;
                }
                _ if unit.is_active() == Some(false) => {}
                _ => tokens.into_iter().for_each(|token| unit.take(token)),
            }
        }
        unit.flush().map(|()| unit)
    }

    /// The value of an object-like macro at the end of the text, if it is an integer.
    pub(super) fn value_of(&self, name: &str) -> Option<i64> {
        evaluate(&self.expand(&[name.into()], &mut Vec::new()).ok()?)
    }

    fn is_active(&self) -> Option<bool> {
        let is_skipped = self.branches.iter().any(|branch| branch.is_taken == Some(false));
        if is_skipped {
            Some(false)
        } else {
            self.branches.iter().try_fold(true, |_, branch| branch.is_taken)
        }
    }

    fn take(&mut self, token: String) {
        let is_linkage = self.pending.last().is_some_and(|last| last == "\"C\"");
        match token.as_str() {
            "{" if self.depth > 0 || !is_linkage => self.depth += 1,
            "}" if self.depth > 1 => self.depth -= 1,
            "}" if self.depth == 1 => {
                self.depth = 0;
                self.pending.extend(["{".into(), token]);
            }
            _ if self.depth == 0 => self.pending.push(token),
            _ => {}
        }
    }

    fn flush(&mut self) -> Result<()> {
        let pending = mem::take(&mut self.pending);
        let expanded = self.expand(&pending, &mut Vec::new())?;
        self.tokens.extend(expanded);
        Ok(())
    }

    fn obey(&mut self, directive: &str, rest: &[String], has_parameters: bool) -> Result<()> {
        let was_active = self.is_active();
        match (directive, rest) {
            ("if" | "ifdef" | "ifndef", _) => {
                let is_taken =
                    if was_active == Some(false) { was_active } else { self.condition(directive, rest)? };
                self.branches.push(Branch { is_taken, was_any_taken: is_taken });
            }
            ("elif" | "else", _) => {
                let Some(Branch { was_any_taken: earlier, .. }) = self.branches.pop() else { return Ok(()) };
                let is_moot = directive == "else" || earlier == Some(true) || self.is_active() == Some(false);
                let holds = if is_moot { Some(true) } else { self.condition("if", rest)? };
                self.branches.push(match (earlier, holds) {
                    (Some(true), _) | (_, Some(false)) => {
                        Branch { is_taken: Some(false), was_any_taken: earlier }
                    }
                    (Some(false), _) => Branch { is_taken: holds, was_any_taken: holds },
                    (None, _) => Branch { is_taken: None, was_any_taken: holds },
                });
            }
            ("endif", _) => drop(self.branches.pop()),
            _ if was_active == Some(false) => {}
            ("define", [name, rest @ ..]) if !KEPT.contains(&name.as_str()) => {
                let (parameters, len) = list(rest).filter(|_| has_parameters).unzip();
                let parameters =
                    parameters.map(|items| items.into_iter().filter_map(<[_]>::first).cloned().collect());
                let mark = was_active.is_none().then(|| UNKNOWN.into());
                let body = mark.into_iter().chain(rest[len.unwrap_or(0)..].iter().cloned()).collect();
                self.macros.insert(name.clone(), Macro { parameters, body });
            }
            ("undef", [name, ..]) => match (was_active, self.macros.get_mut(name)) {
                (None, Some(known)) => known.body.insert(0, UNKNOWN.into()),
                _ => drop(self.macros.remove(name)),
            },
            _ => {}
        }
        if self.depth == 0 && (was_active.is_none() || self.is_active().is_none()) {
            self.tokens.push(UNKNOWN.into());
        }
        Ok(())
    }

    fn is_defined(&self, name: &str) -> Option<bool> {
        match self.macros.get(name) {
            Some(known) => known.body.first().is_none_or(|first| first != UNKNOWN).then_some(true),
            None if ["_", "cl_", "CL_"].iter().any(|start| name.starts_with(start)) => None,
            None => Some(KEPT.contains(&name)),
        }
    }

    fn condition(&self, directive: &str, mut rest: &[String]) -> Result<Option<bool>> {
        if directive != "if" {
            return Ok(rest
                .first()
                .and_then(|name| self.is_defined(name))
                .map(|is| is == (directive == "ifdef")));
        }
        let mut tokens = Vec::new();
        while let [first, later @ ..] = rest {
            let asked = match later {
                [open, name, _, after @ ..] if first == "defined" && open == "(" => Some((name, after)),
                [name, after @ ..] if first == "defined" => Some((name, after)),
                _ => None,
            };
            let answer =
                |name| self.is_defined(name).map_or(UNKNOWN, |is| if is { "1" } else { "0" }).to_owned();
            tokens.push(asked.map_or_else(|| first.clone(), |(name, _)| answer(name)));
            rest = asked.map_or(later, |(_, after)| after);
        }
        let mut tokens = self.expand(&tokens, &mut Vec::new())?;
        for name in tokens.iter_mut().filter(|token| is_identifier(token) && self.is_defined(token).is_some())
        {
            *name = if name == "true" { "1" } else { "0" }.into();
        }
        Ok(evaluate(&tokens).map(|value| value != 0))
    }

    /// Expands every macro but the `open` ones, whose own text this is.
    fn expand<'a>(&'a self, mut rest: &[String], open: &mut Vec<&'a str>) -> Result<Vec<String>> {
        let mut expanded = Vec::new();
        while let [first, later @ ..] = rest {
            rest = later;
            let known = self.macros.get_key_value(first).filter(|_| !open.contains(&first.as_str()));
            let call = known.and_then(|(name, known)| match known.parameters {
                Some(_) => list(later).map(|(arguments, len)| (name, known, arguments, len)),
                None => Some((name, known, Vec::new(), 0)),
            });
            let Some((name, known, arguments, len)) = call else {
                expanded.push(first.clone());
                continue;
            };
            require!(open.len() < MOST_NESTED, "the macro {name} is nested more than {MOST_NESTED} deep");
            // Arguments are expanded before their macro is opened, but count towards the depth.
            open.push("");
            let body = self.substitute(known, &arguments, open)?;
            open.pop();
            open.push(name);
            expanded.extend(self.expand(&body, open)?);
            open.pop();
            require!(
                expanded.len() <= MOST_TOKENS,
                "the macro {name} expands to more than {MOST_TOKENS} tokens"
            );
            rest = &later[len..];
        }
        Ok(expanded)
    }

    fn substitute<'a>(
        &'a self,
        known: &Macro,
        arguments: &[&[String]],
        open: &mut Vec<&'a str>,
    ) -> Result<Vec<String>> {
        let parameters = known.parameters.as_deref().unwrap_or_default();
        let argument = |token: &str| {
            let is_rest = token == "__VA_ARGS__";
            let number = parameters.iter().position(|name| name == if is_rest { "..." } else { token })?;
            let given = arguments.get(number..).unwrap_or_default();
            Some(given[..if is_rest { given.len() } else { given.len().min(1) }].join(&",".to_owned()))
        };
        let (mut body, mut can_paste): (Vec<String>, _) = (Vec::new(), false);
        for (at, token) in known.body.iter().enumerate().filter(|(_, token)| *token != "##") {
            let is_paste =
                |at: Option<usize>| at.and_then(|at| known.body.get(at)).is_some_and(|token| token == "##");
            let (follows, precedes) = (is_paste(at.checked_sub(1)), is_paste(Some(at + 1)));
            let mut tokens = match argument(token) {
                Some(given) if follows || precedes => given,
                Some(given) => self.expand(&given, open)?,
                None => vec![token.clone()],
            };
            let is_empty = tokens.is_empty();
            if let Some(last) = body.last_mut().filter(|_| follows && can_paste && !is_empty) {
                last.push_str(&tokens.remove(0));
            }
            can_paste = !is_empty || (follows && can_paste);
            body.extend(tokens);
        }
        Ok(body)
    }
}
