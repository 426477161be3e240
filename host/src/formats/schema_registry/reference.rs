//! The schemas that a registered schema depends on.

/// A schema that another one names.
pub struct Reference {
    /// For Protobuf, the path in the `import`.
    pub name: String,
    pub text: String,
}
