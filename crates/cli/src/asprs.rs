//! The standard classes of LAS 1.4.

/// Each code's name. The empty ones are reserved.
const NAMES: [&str; 23] = [
    "never classified",
    "unclassified",
    "ground",
    "low vegetation",
    "medium vegetation",
    "high vegetation",
    "building",
    "low noise",
    "",
    "water",
    "rail",
    "road surface",
    "",
    "wire guard",
    "wire conductor",
    "transmission tower",
    "wire connector",
    "bridge deck",
    "high noise",
    "overhead structure",
    "ignored ground",
    "snow",
    "temporal exclusion",
];

pub fn name(code: u8) -> Option<&'static str> {
    NAMES.get(usize::from(code)).copied().filter(|name| !name.is_empty())
}

/// The code that some text is or names.
pub fn code(text: &str) -> Option<u8> {
    let words = text.to_lowercase().replace(['-', '_'], " ");
    text.parse().ok().or_else(|| (0..=u8::MAX).find(|&code| name(code) == Some(&words)))
}
