//! A line in which namespaces take turns, so that one team's backlog does not delay another's work.

use std::collections::VecDeque;
use std::sync::Arc;

/// Each namespace's items keep their order.
pub(crate) struct Rotation<T> {
    /// The one whose turn it is comes first. None is empty.
    lines: VecDeque<(Arc<str>, VecDeque<T>)>,
    len: usize,
}

impl<T> Default for Rotation<T> {
    fn default() -> Self {
        Self { lines: VecDeque::new(), len: 0 }
    }
}

impl<T> Rotation<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Those that have items, each with their number.
    pub fn namespaces(&self) -> impl Iterator<Item = (&Arc<str>, usize)> {
        self.lines.iter().map(|(namespace, line)| (namespace, line.len()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.lines.iter().flat_map(|(_, line)| line)
    }

    pub fn push(&mut self, namespace: Arc<str>, item: T) {
        self.insert(namespace, item, |_| true);
    }

    /// Puts an item behind the first ones of its namespace, as far as `is_earlier` holds for them.
    pub fn insert(&mut self, namespace: Arc<str>, item: T, is_earlier: impl Fn(&T) -> bool) {
        self.len += 1;
        match self.lines.iter_mut().find(|(known, _)| *known == namespace) {
            Some((_, line)) => line.insert(line.partition_point(is_earlier), item),
            None => self.lines.push_back((namespace, [item].into())),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let (namespace, mut line) = self.lines.pop_front()?;
        let item = line.pop_front();
        self.len -= 1;
        self.lines.extend((!line.is_empty()).then_some((namespace, line)));
        item
    }

    pub fn remove(&mut self, is_it: impl Fn(&T) -> bool) -> Option<(Arc<str>, T)> {
        let mut lines = self.lines.iter_mut();
        let found = lines
            .find_map(|(namespace, line)| Some((namespace.clone(), line.remove(line.iter().position(&is_it)?)?)))?;
        self.len -= 1;
        self.lines.retain(|(_, line)| !line.is_empty());
        Some(found)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        std::mem::take(self).lines.into_iter().flat_map(|(_, line)| line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_and_each_keeps_its_order() {
        let mut line = Rotation::default();
        for item in ["a1", "a2", "a3", "a4", "b1", "c1", "b2"] {
            line.push(item[..1].into(), item);
        }

        assert_eq!(line.remove(|item| *item == "c1"), Some(("c".into(), "c1")));
        assert_eq!(line.len(), 6);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| line.pop())), ["a1", "b1", "a2", "b2", "a3", "a4"]);
    }
}
