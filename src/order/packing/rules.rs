//! What a packing asks of the layers above.

/// What code outside this folder needs to know of a packing. Settings that suit only one packing
/// name it, and so refuse any new one.
#[derive(Clone, Copy, Debug)]
pub struct PackingRules {
    /// The setting that chose it, for messages.
    pub flag: &'static str,
    /// What its samples are made of, or `None` if it takes no notice of documents.
    pub items: Option<Items>,
    pub is_seeded: bool,
    /// Whether rows may be short, so that a step's targets depend on the data.
    pub pads_rows: bool,
    /// Whether sample n is document n. Only then can documents be kept in groups.
    pub has_row_per_document: bool,
    /// Whether each span of a row stands alone: its positions restart, and it begins with no target.
    pub separates_documents: bool,
}

/// What a packing takes from a shard's index. A split then cuts between two of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Items {
    Documents,
    /// Documents, looked up as sequences where those are the same, in a third of the reads.
    DocumentsAsSequences,
    /// The sequences of the shard's own index, for which a scan cannot stand in.
    StoredSequences,
}
