//! A bounded priority queue: the highest priority first, and the oldest first among equals.

use std::collections::VecDeque;

pub struct Queue<T> {
    /// In the order in which they will leave.
    items: VecDeque<(i64, T)>,
    pub capacity: usize,
}

impl<T> Queue<T> {
    pub fn new(capacity: usize) -> Self {
        Self { items: VecDeque::new(), capacity }
    }

    /// It may then be over its capacity, until [`Self::overflow`] is called.
    pub fn push(&mut self, priority: i64, item: T) {
        self.items.insert(self.items.partition_point(|(other, _)| *other >= priority), (priority, item));
    }

    /// When it is over its capacity, takes the item that would have left last. That is the newest unless it outranks
    /// another, so a flood of chatter cannot keep an urgent command out.
    pub fn overflow(&mut self) -> Option<T> {
        if self.items.len() > self.capacity { self.items.pop_back().map(|(_, item)| item) } else { None }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn pop(&mut self) -> Option<T> {
        self.items.pop_front().map(|(_, item)| item)
    }

    pub fn remove(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        self.items.remove(self.items.iter().position(|(_, item)| is_wanted(item))?).map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::iter::from_fn;

    use super::*;

    impl<T> Queue<T> {
        fn offer(&mut self, priority: i64, item: T) -> Option<T> {
            self.push(priority, item);
            self.overflow()
        }
    }

    #[test]
    fn a_full_queue_turns_away_the_newest_of_the_lowest() {
        let mut queue = Queue::new(3);
        assert_eq!([(0, 'a'), (0, 'b'), (5, 'c')].map(|(priority, item)| queue.offer(priority, item)), [None; 3]);
        assert_eq!(queue.offer(0, 'd'), Some('d'));
        assert_eq!(queue.offer(i64::MAX, 'e'), Some('b'));
        assert_eq!(from_fn(|| queue.pop()).collect::<String>(), "eca");
    }

    #[test]
    fn it_behaves_as_a_sorted_list_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut list) = (Queue::new(8), Vec::new());
        for serial in 0..5000 {
            match random.u8(..4) {
                0 => assert_eq!(queue.pop(), (!list.is_empty()).then(|| list.remove(0))),
                1 => {
                    let wanted = serial - random.i32(0..10);
                    let expected = list.extract_if(.., |(_, serial)| *serial == wanted).next();
                    assert_eq!(queue.remove(|(_, serial)| *serial == wanted), expected);
                }
                _ => {
                    let priority = random.i64(-2..=2);
                    list.push((Reverse(priority), serial));
                    list.sort();
                    let expected = if list.len() > 8 { list.pop() } else { None };
                    assert_eq!(queue.offer(priority, (Reverse(priority), serial)), expected);
                }
            }
        }
    }
}
