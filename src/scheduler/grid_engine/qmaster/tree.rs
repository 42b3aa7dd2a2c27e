//! The few elements of qstat's XML that matter, picked from a stream that can run to hundreds of megabytes.
//!
//! An XML library would refuse that stream, because qstat prints tags such as `<job ids>` and any
//! bytes as text. One rule does hold, and this reader relies on no other: every `<` starts a tag.

use super::AnswerError;
use std::io::{BufRead, Read};

const LONGEST_TAG: u64 = 256;
/// Longer text is cut to this.
const LONGEST_TEXT: u64 = 1024;
const MOST_ELEMENTS: usize = 100_000;
const DEEPEST: usize = 24;

#[derive(Default)]
pub struct Element {
    pub name: String,
    text: String,
    pub children: Vec<Element>,
}

impl Element {
    /// The items of the list `name`. Engines disagree on what the items are called.
    pub fn list(&self, name: &str) -> &[Element] {
        self.child(name).map_or(&[], |list| &list.children)
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.child(name).map(|field| field.text.as_str())
    }

    fn child(&self, name: &str) -> Option<&Element> {
        self.children.iter().find(|child| child.name == name)
    }
}

pub struct XmlStream<'a> {
    input: &'a mut dyn BufRead,
    /// The last tag, without its angle brackets.
    tag: Vec<u8>,
    /// Whether the `<` of the next tag has already been read.
    is_in_tag: bool,
    elements_kept: usize,
}

/// Which elements to keep.
pub trait Filter {
    /// Asked where an element starts. Nothing inside an unwanted one is looked at.
    fn wants(&self, name: &str) -> bool;

    /// Asked where an element ends, before it is added to its parent.
    fn keeps(&self, parent: &Element, child: &Element) -> bool;
}

impl<'a> XmlStream<'a> {
    pub fn new(input: &'a mut dyn BufRead) -> Self {
        XmlStream { input, tag: Vec::new(), is_in_tag: false, elements_kept: 0 }
    }

    /// The next tag, as in `name` or `/name`.
    pub fn next_tag(&mut self) -> Result<&[u8], AnswerError> {
        if !std::mem::take(&mut self.is_in_tag) {
            self.input.skip_until(b'<')?;
        }
        self.tag.clear();
        self.input.take(LONGEST_TAG).read_until(b'>', &mut self.tag)?;
        if self.tag.pop() != Some(b'>') && self.input.fill_buf()?.is_empty() {
            return Err(AnswerError::CutOff("qstat"));
        }
        Ok(&self.tag)
    }

    /// The text that follows the last tag.
    pub fn text(&mut self) -> Result<String, AnswerError> {
        let mut bytes = Vec::new();
        self.input.take(LONGEST_TEXT).read_until(b'<', &mut bytes)?;
        self.is_in_tag = bytes.pop_if(|last| *last == b'<').is_some();
        // `%lt;` is how Grid Engine spells that entity.
        let entities =
            [("%lt;", "<"), ("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
        let text = String::from_utf8_lossy(&bytes).trim().to_owned();
        Ok(entities.iter().fold(text, |text, (entity, meaning)| text.replace(entity, meaning)))
    }

    /// The element that the last tag started, which lies `depth` levels below the first that was asked for.
    pub fn element(&mut self, filter: &impl Filter, depth: usize) -> Result<Element, AnswerError> {
        self.elements_kept += 1;
        if depth > DEEPEST || self.elements_kept > MOST_ELEMENTS {
            return Err(AnswerError::Damaged("it has too many elements".to_owned()));
        }
        let name = String::from_utf8_lossy(&self.tag).into_owned();
        let mut element = Element { name, text: self.text()?, children: Vec::new() };
        loop {
            let tag = String::from_utf8_lossy(self.next_tag()?);
            match tag.strip_prefix('/') {
                Some(name) if name == element.name => return Ok(element),
                Some(_) => return Err(AnswerError::Damaged(format!("<{}> has no end", element.name))),
                None if tag.ends_with('/') => {}
                None if filter.wants(&tag) => {
                    let kept_before = self.elements_kept;
                    let child = self.element(filter, depth + 1)?;
                    match filter.keeps(&element, &child) {
                        true => element.children.push(child),
                        false => self.elements_kept = kept_before,
                    }
                }
                None => {
                    let end = [b"/", &self.tag[..]].concat();
                    while self.next_tag()? != end {}
                }
            }
        }
    }
}
