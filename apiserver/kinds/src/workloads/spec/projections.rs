//! The volumes whose files the kubelet writes: from Secrets, ConfigMaps, the pod's own fields, and tokens.

use std::collections::HashSet;

use keelson_model::Fields;
use keelson_model::status::Causes;

use super::environment::{field_reference, resource_reference};
use crate::common::Place;
use crate::rules::{Rules, volume_file};

const FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

pub fn validate(kind: &str, source: Place, causes: &mut Causes) {
    mode(source.field("defaultMode"), causes);
    if kind == "projected" { projected(source, causes) } else { items(kind, source, causes) }
}

fn mode(mode: Place, causes: &mut Causes) {
    if !(0..=0o777).contains(&mode.number()) {
        causes.refuse(mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

fn items(kind: &str, source: Place, causes: &mut Causes) {
    for item in source.field("items").each() {
        if kind == "downwardAPI" {
            // Causes name the source, and not the item.
            downward_file(Place::new(item.value, &source.to_string()), causes);
        } else {
            causes.need(item.field("key"));
            file(item, causes);
        }
    }
}

fn file(item: Place, causes: &mut Causes) {
    causes.need_spelled(item.field("path"), volume_file);
    mode(item.field("mode"), causes);
}

fn downward_file(item: Place, causes: &mut Causes) {
    file(item, causes);
    match (item.field("fieldRef").present(), item.field("resourceFieldRef").present()) {
        (Some(field), resource) => {
            field_reference(field, &FIELDS, causes);
            if resource.is_some() {
                causes.invalid(item, "resource", "fieldRef and resourceFieldRef can not be specified simultaneously");
            }
        }
        (None, Some(resource)) => resource_reference(resource, true, causes),
        (None, None) => causes.required(item, "one of fieldRef and resourceFieldRef is required"),
    }
}

fn projected(volume: Place, causes: &mut Causes) {
    let (sources, mut paths) = (volume.field("sources"), HashSet::new());
    for source in sources.each() {
        for kind in ["secret", "configMap", "downwardAPI"] {
            let Some(projection) = source.field(kind).present() else { continue };
            if kind != "downwardAPI" {
                causes.need(projection.field("name"));
            }
            items(kind, projection, causes);
            for path in source.value[kind]["items"].items().iter().map(|item| item["path"].text()) {
                if !path.is_empty() && !paths.insert(path) {
                    causes.invalid(volume, path, "conflicting duplicate paths");
                }
            }
        }
        if let Some(token) = source.field("serviceAccountToken").present() {
            let seconds = token.field("expirationSeconds");
            if seconds.number() < 600 {
                causes.refuse(seconds, "may not specify a duration less than 10 minutes");
            } else if seconds.number() > 1 << 32 {
                causes.refuse(seconds, "may not specify a duration larger than 2^32 seconds");
            }
            if token["path"].text().is_empty() {
                causes.required(volume.field("path"), "");
            }
        }
        if source.entries().count() > 1 {
            causes.forbidden(source, "may not specify more than 1 volume type per source");
        }
    }
}
