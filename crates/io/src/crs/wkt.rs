//! OGC's well-known text, in version 1, version 2 and Esri's dialect: `KEYWORD["text", 1.5, CHILD[...]]`.

use super::{Crs, printable};
use crate::Unit;

const MAX_DEPTH: usize = 32;

const PLANAR: &[&str] =
    &["PROJCS", "PROJCRS", "PROJECTEDCRS", "LOCAL_CS", "ENGCRS", "ENGINEERINGCRS", "GEOCCS"];
const GEODETIC: &[&str] = &["GEOGCS", "GEOGCRS", "GEOGRAPHICCRS", "GEODCRS", "GEODETICCRS"];
const VERTICAL: &[&str] = &["VERT_CS", "VERTCS", "VERTCRS", "VERTICALCRS"];
/// The nodes that only hold other systems.
const WRAPPERS: &[&str] = &["COMPD_CS", "COMPOUNDCRS", "BOUNDCRS", "SOURCECRS"];

#[derive(Default)]
struct Node<'a> {
    keyword: &'a str,
    values: Vec<&'a str>,
    children: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    /// Takes a node's contents, and the bracket that ends them, off the start of `rest`.
    fn take(keyword: &'a str, rest: &mut &'a str, depth: usize) -> Option<Self> {
        let mut node = (depth <= MAX_DEPTH).then(|| Self { keyword, ..Self::default() })?;
        loop {
            *rest = rest.trim_start_matches(|letter: char| letter == ',' || letter.is_whitespace());
            if let Some(after) = rest.strip_prefix([']', ')']).or(rest.is_empty().then_some("")) {
                *rest = after;
                return Some(node);
            }
            if let Some(quoted) = rest.strip_prefix('"') {
                let (text, after) = quoted.split_once('"')?;
                node.values.push(text);
                *rest = after;
                continue;
            }
            let (word, after) = rest.split_at(rest.find(['[', '(', ']', ')', ',']).unwrap_or(rest.len()));
            *rest = after.strip_prefix(['[', '(']).unwrap_or(after);
            match rest.len() < after.len() {
                true => node.children.push(Self::take(word.trim(), rest, depth + 1)?),
                false => node.values.push(word.trim()),
            }
        }
    }

    fn is(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(self.keyword))
    }

    fn child(&self, keywords: &[&str]) -> Option<&Self> {
        self.children.iter().find(|child| child.is(keywords))
    }

    /// A system among its children, or in a wrapper among them.
    fn system(&self, keywords: &[&str]) -> Option<&Self> {
        let mut wrappers = self.children.iter().filter(|child| child.is(WRAPPERS));
        self.child(keywords).or_else(|| wrappers.find_map(|wrapper| wrapper.system(keywords)))
    }

    /// The unit of length of one of a system's axes.
    fn unit(&self, axis: usize) -> Option<Unit> {
        const UNITS: &[&str] = &["UNIT", "LENGTHUNIT"];
        let own = self.children.iter().filter(|child| child.is(&["AXIS"])).nth(axis);
        let unit = own.and_then(|axis| axis.child(UNITS)).or(self.child(UNITS))?;
        // Some writers give every unit the length 1.
        match unit.values.get(1)?.parse().ok()? {
            1.0 => Unit::named(unit.values[0]).or(Some(Unit::METRE)),
            metres => Unit::of_metres(metres),
        }
    }
}

pub fn parse(text: &str) -> Option<Crs> {
    let root = Node::take("", &mut &*text, 0)?;
    let system = root.system(PLANAR).or(root.system(GEODETIC))?;
    let is_cartesian =
        |axes: &Node<'_>| axes.values.iter().any(|kind| kind.eq_ignore_ascii_case("Cartesian"));
    let is_planar = system.is(PLANAR) || system.child(&["CS"]).is_some_and(is_cartesian);
    let horizontal = if is_planar { system.unit(0) } else { Some(Unit::Angle) };
    // Some writers put the vertical system within the horizontal one.
    let vertical = root.system(VERTICAL).or(system.child(VERTICAL)).and_then(|vertical| vertical.unit(0));
    let vertical = vertical.or(system.unit(2).filter(|&unit| is_planar && Some(unit) != horizontal));

    let name = root.children[0].values.first().or(system.values.first());
    let code = |id: &Node<'_>| match id.values[..] {
        [authority, code, ..] if authority.eq_ignore_ascii_case("EPSG") => code.parse().ok(),
        _ => None,
    };
    Some(Crs {
        name: printable(name.unwrap_or(&"")),
        epsg: system.child(&["AUTHORITY", "ID"]).and_then(code),
        wkt: Some(text.into()),
        units: [horizontal, horizontal, vertical],
    })
}
