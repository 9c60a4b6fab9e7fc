//! The list of a model's weights and kinds of attention, from which placement works.

use promptd_kernels::attention::KvType;
use promptd_kernels::npu_attention::HeadShape;

use super::Weight;
use crate::linear::Shape;

/// Weights in the order that a forward pass uses them, grouped by the input that they share.
#[derive(Clone, Default)]
pub struct Catalogue {
    groups: Vec<Vec<Weight>>,
    /// The first group that most tokens of a prompt never reach.
    first_late: Option<usize>,
    head: Option<Weight>,
    attention: Vec<AttentionKind>,
}

/// What the layers that attend alike have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionKind {
    pub shape: HeadShape,
    pub store: KvStore,
}

/// Where keys and values are kept, which decides how fast the CPU attends to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KvStore {
    Pages(KvType),
    /// An encoder's buffer, in which every token sees every other.
    Bidirectional,
}

impl Catalogue {
    pub fn add_attention(&mut self, kind: AttentionKind) {
        if !self.attention.contains(&kind) {
            self.attention.push(kind);
        }
    }

    pub fn attention(&self) -> &[AttentionKind] {
        &self.attention
    }

    /// For a decoder whose pages are of this type.
    pub fn with_kv_type(&self, kv_type: KvType) -> Self {
        let mut catalogue = self.clone();
        for kind in &mut catalogue.attention {
            if let KvStore::Pages(stored) = &mut kind.store {
                *stored = kv_type;
            }
        }
        catalogue
    }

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

    /// Says that the weights from here on see only the tokens that get logits, as the head does.
    pub fn rest_is_late(&mut self) {
        self.first_late.get_or_insert(self.groups.len());
    }

    /// Adds the weights of an encoder. They see every patch, so they come before the late ones.
    pub fn include(&mut self, encoder: &Self) {
        let at = self.layers().len();
        self.groups.splice(at..at, encoder.groups.iter().cloned());
        self.first_late = self.first_late.map(|first| first + encoder.groups.len());
        encoder.attention.iter().for_each(|&kind| self.add_attention(kind));
    }

    /// Adds the weights of another model that is to share a device with this one.
    pub fn merge(&mut self, other: &Self) {
        let at = self.layers().len();
        let late = self.late().chain(other.late()).filter(|group| !group.is_empty()).map(<[Weight]>::to_vec);
        let late = Vec::from_iter(late);
        self.groups.truncate(at);
        self.groups.extend_from_slice(other.layers());
        self.first_late = Some(self.groups.len());
        self.groups.extend(late);
        self.head = None;
        other.attention.iter().for_each(|&kind| self.add_attention(kind));
    }

    /// Takes these weights, which have been added, off the list.
    pub fn keep_on_cpu(&mut self, weights: &[&Weight]) {
        for weight in weights {
            if let Some(index) = self.groups.iter().rposition(|group| group[0].id == weight.id) {
                self.groups.remove(index);
            }
        }
    }

    /// The groups that see every token.
    pub fn layers(&self) -> &[Vec<Weight>] {
        &self.groups[..self.first_late.unwrap_or(self.groups.len())]
    }

    /// The other groups. The last is the head's, of one weight or of none.
    pub fn late(&self) -> impl Iterator<Item = &[Weight]> {
        self.groups[self.layers().len()..].iter().map(Vec::as_slice).chain([self.head.as_slice()])
    }

    /// The layers' groups, and then the late ones if they are wanted.
    pub fn groups(&self, with_late: bool) -> impl Iterator<Item = &[Weight]> {
        self.layers().iter().map(Vec::as_slice).chain(self.late().filter(move |_| with_late))
    }

    pub fn shapes(&self, with_late: bool) -> Vec<Vec<Shape>> {
        self.groups(with_late).map(shapes).collect()
    }
}

pub fn shapes(group: &[Weight]) -> Vec<Shape> {
    group.iter().map(Weight::shape).collect()
}
