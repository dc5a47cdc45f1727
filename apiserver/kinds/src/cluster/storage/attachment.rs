//! VolumeAttachments: a request to attach a volume to a node, and whether that has happened.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::volume_spec::{self, SpecOwner};
use crate::cluster::shared::{drop_disabled_feature, validate_driver_name};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{ensure_struct, reset_client_metadata, visit_mut};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const MAX_METADATA_BYTES: usize = 256 << 10;
const MAX_ERROR_MESSAGE_BYTES: usize = 1024;

pub struct VolumeAttachment;

impl Strategy for VolumeAttachment {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        true
    }

    fn set_defaults(&self, object: &mut Value) {
        visit_mut(ensure_struct(object, "spec"), "source.inlineVolumeSpec", &mut volume_spec::set_defaults);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        if change.subresource == "status"
            && let Some(old) = change.old
        {
            reset_client_metadata(object, old);
            drop_disabled_feature(
                object,
                change.old,
                &["status.attachError.errorCode", "status.detachError.errorCode"],
            );
        }
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        errors.require(spec.field("attacher"));
        let source = spec.field("source");
        validate_source(source, errors);
        errors.check_string(spec.field("nodeName"), names::dns_subdomain);
        validate_status(FieldRef::new(&object["status"], "status"), errors);
        match old {
            Some(old) if common::semantic_equal("storage.v1.VolumeAttachmentSpec", &spec, &old["spec"]) => {}
            Some(_) => errors.invalid_struct(spec, "storage.v1.VolumeAttachmentSpec", "field is immutable"),
            None => {
                validate_driver_name(spec.field("attacher"), spec["attacher"].text(), errors);
                errors.check_if_set(source.field("persistentVolumeName"), names::dns_subdomain);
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

/// The source is either the name of a PersistentVolume, or the spec of one.
fn validate_source(source: FieldRef, errors: &mut FieldErrors) {
    const EXACTLY_ONE: &str = "must specify exactly one of inlineVolumeSpec and persistentVolumeName";
    match (source.field("persistentVolumeName").present(), source.field("inlineVolumeSpec").present()) {
        (None, None) => errors.required(source, EXACTLY_ONE),
        (Some(_), Some(_)) => errors.forbidden(source, EXACTLY_ONE),
        (Some(name), None) => {
            errors.require_with_detail(name, "must specify non empty persistentVolumeName");
        }
        (None, Some(inline)) => volume_spec::validate(inline, SpecOwner::VolumeAttachment, errors),
    }
}

fn validate_status(status: FieldRef, errors: &mut FieldErrors) {
    let details = status.field("attachmentMetadata");
    let total_bytes: usize = details.entries().map(|(key, value)| key.len() + value.text().len()).sum();
    if total_bytes > MAX_METADATA_BYTES {
        errors.too_long(details, MAX_METADATA_BYTES);
    }
    for error in [status.field("attachError"), status.field("detachError")] {
        errors.check_max_bytes(error.field("message"), MAX_ERROR_MESSAGE_BYTES);
        errors.check_non_negative(error.field("errorCode"));
    }
}
