//! VolumeAttachments: the wish that a volume be attached to a node, and whether it is.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::volume_spec::{self, Use};
use crate::cluster::steps::{at_most_bytes, driver_name, drop_gated, keep_metadata};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, section, visit_mut};
use crate::{Change, Strategy, metadata};

const MAX_METADATA_BYTES: usize = 256 << 10;

pub struct Attachment;

impl Strategy for Attachment {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        true
    }

    fn set_defaults(&self, object: &mut Value) {
        visit_mut(section(object, "spec"), "source.inlineVolumeSpec", &mut volume_spec::fill);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        if let Some(old) = change.old.filter(|_| change.subresource == "status") {
            keep_metadata(object, old);
            drop_gated(object, change.old, &["status.attachError.errorCode", "status.detachError.errorCode"]);
        }
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let status = FieldRef::new(&object["status"], "status");
        errors.need(spec.field("attacher"));

        let source = spec.field("source");
        let name = source.field("persistentVolumeName");
        let inline = source.field("inlineVolumeSpec");
        match (name.is_null(), inline.is_null()) {
            (true, true) => {
                errors.required(source, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
            }
            (false, false) => {
                errors.forbidden(source, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
            }
            (false, true) => drop(errors.need_because(name, "must specify non empty persistentVolumeName")),
            (true, false) => volume_spec::validate(inline, Use::Attachment, errors),
        }
        errors.spelled(spec.field("nodeName"), names::dns_subdomain);
        let details = status.field("attachmentMetadata");
        if details.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > MAX_METADATA_BYTES {
            errors.too_long(details, MAX_METADATA_BYTES);
        }
        for error in ["attachError", "detachError"].map(|name| status.field(name)) {
            at_most_bytes(error.field("message"), 1024, errors);
            common::not_negative(error.field("errorCode"), errors);
        }
        match old {
            Some(old) if common::semantic_equal("storage.v1.VolumeAttachmentSpec", &spec, &old["spec"]) => {}
            Some(_) => errors.refuse_typed(spec, "storage.v1.VolumeAttachmentSpec", "field is immutable"),
            None => {
                driver_name(spec.field("attacher"), spec["attacher"].text(), errors);
                errors.spelled_if_set(name, names::dns_subdomain);
            }
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if subresource == "status" {
            &["metadata", "spec"]
        } else {
            &["status"]
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let is_attached = |attachment: &Value| attachment["status"]["attached"] == true;
        vec![
            Column::name(),
            Column {
                format: "name".into(),
                ..Column::text("Attacher", "The driver that attaches it.", "spec.attacher", "")
            },
            Column::text("PV", "The volume.", "spec.source.persistentVolumeName", ""),
            Column::text("Node", "The node.", "spec.nodeName", ""),
            Column::new("Attached", "Whether the node has it now.", is_attached).of_type("boolean"),
            Column::age(),
        ]
    }
}
