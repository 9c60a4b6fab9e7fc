//! The list of a model's weights, from which placement works.

use super::Weight;
use crate::npu::rknn::Shape;

/// Weights in the order that a forward pass uses them, grouped by the input that they share.
#[derive(Clone, Default)]
pub struct Catalogue {
    groups: Vec<Vec<Weight>>,
    head: Option<Weight>,
}

impl Catalogue {
    pub fn add(&mut self, weight: &Weight) {
        self.groups.push(vec![weight.clone()]);
    }

    /// Says that these weights, which have been added, are applied together.
    pub fn share_input(&mut self, weights: &[&Weight]) {
        self.keep_on_cpu(weights);
        self.groups.push(weights.iter().copied().cloned().collect());
    }

    /// Names the output head. It mostly sees one token even in a long prompt, so it is placed last, and only if the NPU
    /// takes decoding.
    pub fn set_head(&mut self, weight: &Weight) {
        self.keep_on_cpu(&[weight]);
        self.head = Some(weight.clone());
    }

    /// Takes these weights, which have been added, off the list.
    pub fn keep_on_cpu(&mut self, weights: &[&Weight]) {
        for weight in weights {
            if let Some(index) = self.groups.iter().rposition(|group| group[0].id == weight.id) {
                self.groups.remove(index);
            }
        }
    }

    pub fn layers(&self) -> &[Vec<Weight>] {
        &self.groups
    }

    /// A group of one, or of none.
    pub fn head(&self) -> &[Weight] {
        self.head.as_slice()
    }

    /// The layers' groups, and then the head's if it is wanted.
    pub fn groups(&self, with_head: bool) -> impl Iterator<Item = &[Weight]> {
        self.groups.iter().map(Vec::as_slice).chain(with_head.then(|| self.head()))
    }

    pub fn shapes(&self, with_head: bool) -> Vec<Vec<Shape>> {
        self.groups(with_head).map(shapes).collect()
    }
}

pub fn shapes(group: &[Weight]) -> Vec<Shape> {
    group.iter().map(Weight::shape).collect()
}
