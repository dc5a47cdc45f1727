//! The field numbers of the messages that the table of kinds does not describe, because they are not objects in JSON.

/// The only field of a message that wraps one value: a quantity's text, free-form JSON, or a named list's strings.
pub const WRAPPED: u32 = 1;

/// `runtime.Unknown`, the envelope.
pub mod unknown {
    pub const TYPE_META: u32 = 1;
    pub const RAW: u32 = 2;
}

/// `runtime.TypeMeta`, within the envelope.
pub mod type_meta {
    pub const API_VERSION: u32 = 1;
    pub const KIND: u32 = 2;
}

/// One entry of a map.
pub mod map_entry {
    pub const KEY: u32 = 1;
    pub const VALUE: u32 = 2;
}

/// `metav1.Time` and `metav1.MicroTime`.
pub mod timestamp {
    pub const SECONDS: u32 = 1;
    pub const NANOSECONDS: u32 = 2;
}

/// `intstr.IntOrString`.
pub mod int_or_string {
    pub const IS_STRING: u32 = 1;
    pub const INTEGER: u32 = 2;
    pub const STRING: u32 = 3;
}

/// `JSONSchemaPropsOrBool`.
pub mod schema_or_bool {
    pub const ALLOWS: u32 = 1;
    pub const SCHEMA: u32 = 2;
}

/// `JSONSchemaPropsOrArray` and `JSONSchemaPropsOrStringArray`.
pub mod schema_or_list {
    pub const SCHEMA: u32 = 1;
    pub const ITEMS: u32 = 2;
}
