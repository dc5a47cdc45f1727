//! The JSON that upstream writes for its internal types. They have no tags, so every field is there under its Go name.
//! The types of `meta.v1` are the exception: they are written as they are served.

use std::borrow::Cow;

use serde_json::Value;

use crate::schema::{Field, NestedSchema, Omit, Struct, Type};
use crate::{ValueExt, table};

/// Writing stops here, because an empty struct in a request becomes hundreds of bytes.
const MAX_BYTES: usize = 4 << 20;

/// The words that Go writes in capitals at the start of a name.
const INITIALISMS: [&str; 25] = [
    "api", "aws", "ca", "cel", "cidr", "csi", "dns", "fc", "fs", "gce", "gmsa", "grpc", "http", "ip", "iqn", "iscsi",
    "nfs", "os", "pd", "rbd", "se", "ssl", "tcp", "tls", "tty",
];
/// Go names that do not follow from JSON's: the start of the struct's name, the JSON name and the Go name.
const RENAMED: [(&str, &str, &str); 30] = [
    ("", "cephfs", "CephFS"),
    ("", "storageos", "StorageOS"),
    ("", "uid", "UID"),
    ("", "url", "URL"),
    ("JSONSchemaProps", "id", "ID"),
    ("JSONSchemaProps", "$ref", "Ref"),
    ("JSONSchemaProps", "$schema", "Schema"),
    ("JSONSchemaProps", "x-kubernetes-embedded-resource", "XEmbeddedResource"),
    ("JSONSchemaProps", "x-kubernetes-int-or-string", "XIntOrString"),
    ("JSONSchemaProps", "x-kubernetes-list-map-keys", "XListMapKeys"),
    ("JSONSchemaProps", "x-kubernetes-list-type", "XListType"),
    ("JSONSchemaProps", "x-kubernetes-map-type", "XMapType"),
    ("JSONSchemaProps", "x-kubernetes-preserve-unknown-fields", "XPreserveUnknownFields"),
    ("JSONSchemaProps", "x-kubernetes-validations", "XValidations"),
    ("AzureDisk", "diskURI", "DataDiskURI"),
    ("CustomResource", "jsonPath", "JSONPath"),
    ("SelectableField", "jsonPath", "JSONPath"),
    ("DeviceAttribute", "bool", "BoolValue"),
    ("DeviceAttribute", "int", "IntValue"),
    ("DeviceAttribute", "string", "StringValue"),
    ("DeviceAttribute", "version", "VersionValue"),
    ("FC", "wwids", "WWIDs"),
    ("Glusterfs", "endpoints", "EndpointsName"),
    ("ISCSI", "chapAuthDiscovery", "DiscoveryCHAPAuth"),
    ("ISCSI", "chapAuthSession", "SessionCHAPAuth"),
    ("Photon", "pdID", "PdID"),
    ("RBD", "image", "RBDImage"),
    ("RBD", "monitors", "CephMonitors"),
    ("RBD", "pool", "RBDPool"),
    ("RBD", "user", "RadosUser"),
];
/// The internal types whose fields are not the served ones in the served order.
const REORDERED: [(&str, &str); 5] = [
    (
        POD_SPEC,
        "volumes initContainers containers ephemeralContainers restartPolicy terminationGracePeriodSeconds \
         activeDeadlineSeconds dnsPolicy nodeSelector serviceAccountName automountServiceAccountToken nodeName \
         securityContext imagePullSecrets hostname subdomain setHostnameAsFQDN affinity schedulerName tolerations \
         hostAliases priorityClassName priority preemptionPolicy dnsConfig readinessGates runtimeClassName overhead \
         enableServiceLinks topologySpreadConstraints os schedulingGates resourceClaims resources hostnameOverride",
    ),
    (
        "core.v1.PodSecurityContext",
        "hostNetwork hostPID hostIPC shareProcessNamespace hostUsers seLinuxOptions windowsOptions runAsUser \
         runAsGroup runAsNonRoot supplementalGroups supplementalGroupsPolicy fsGroup fsGroupChangePolicy sysctls \
         seccompProfile appArmorProfile seLinuxChangePolicy",
    ),
    (
        "apiextensions.v1.JSONSchemaProps",
        "id $schema $ref description type nullable format title default maximum exclusiveMaximum minimum \
         exclusiveMinimum maxLength minLength pattern maxItems minItems uniqueItems multipleOf enum maxProperties \
         minProperties required items allOf oneOf anyOf not properties additionalProperties patternProperties \
         dependencies additionalItems definitions externalDocs example x-kubernetes-preserve-unknown-fields \
         x-kubernetes-embedded-resource x-kubernetes-int-or-string x-kubernetes-list-map-keys \
         x-kubernetes-list-type x-kubernetes-map-type x-kubernetes-validations",
    ),
    (
        "core.v1.VolumeSource",
        "hostPath emptyDir gcePersistentDisk awsElasticBlockStore gitRepo secret nfs iscsi glusterfs \
         persistentVolumeClaim rbd quobyte flexVolume cinder cephfs flocker downwardAPI fc azureFile configMap \
         vsphereVolume azureDisk photonPersistentDisk projected portworxVolume scaleIO storageos csi ephemeral image",
    ),
    (
        "core.v1.PersistentVolumeSource",
        "gcePersistentDisk awsElasticBlockStore hostPath glusterfs nfs rbd quobyte iscsi flexVolume cinder cephfs \
         fc flocker azureFile vsphereVolume azureDisk photonPersistentDisk portworxVolume scaleIO local storageos \
         csi",
    ),
];
const POD_SPEC: &str = "core.v1.PodSpec";
/// The fields of a pod's spec that the internal type keeps in its security context.
const HOST_NAMESPACES: [&str; 5] = ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "hostUsers"];

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Compact,
    Indented,
}

pub fn untyped(value: &Value) -> String {
    let mut writer = Writer::new(Layout::Compact);
    writer.untyped(value);
    writer.text
}

/// `value` is null, one struct, or a list of them.
pub fn typed(value: &Value, type_name: &str, layout: Layout) -> String {
    let schema = named(type_name);
    let mut writer = Writer::new(layout);
    match value {
        Value::Array(items) => writer.list(items, |writer, item| writer.structure(item, schema)),
        Value::Object(_) => writer.structure(value, schema),
        _ => writer.untyped(value),
    }
    writer.text
}

fn named(type_name: &str) -> &'static Struct {
    table::named(type_name).expect("callers name a struct of the table")
}

struct Writer {
    text: String,
    layout: Layout,
    depth: usize,
}

impl Writer {
    fn new(layout: Layout) -> Self {
        Self { text: String::new(), layout, depth: 0 }
    }

    fn untyped(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.string(text),
            Value::Array(items) => self.list(items, Self::untyped),
            Value::Object(_) => self.map(value, Self::untyped),
            _ => self.text.push_str(&value.to_string()),
        }
    }

    fn of_type(&mut self, value: &Value, kind: &Type) {
        match (kind, value) {
            (Type::Struct(schema), _) => self.structure(value, schema),
            (Type::List(item), Value::Array(items)) => self.list(items, |writer, each| writer.of_type(each, item)),
            (Type::Map(item), Value::Object(_)) => self.map(value, |writer, each| writer.of_type(each, item)),
            (Type::Raw(name), _) => match NestedSchema::named(name) {
                Some(nested) => self.nested_schema(value, nested),
                None => self.untyped(value),
            },
            (Type::String, Value::Null) => self.string(""),
            (Type::Quantity, Value::Null) => self.string("0"),
            (Type::Bool, Value::Null) => self.text.push_str("false"),
            (Type::Int32 | Type::Int64 | Type::IntOrString, Value::Null) => self.text.push('0'),
            _ => self.untyped(value),
        }
    }

    /// Where JSON has a schema or something else, Go has a struct with a field for each.
    fn nested_schema(&mut self, value: &Value, nested: NestedSchema) {
        let schema = NestedSchema::schema();
        if nested == NestedSchema::Schema {
            return self.structure(value, schema);
        }
        self.open('{');
        if nested == NestedSchema::OrBool {
            self.key("Allows");
            self.untyped(&Value::Bool(*value != false));
        }
        self.key("Schema");
        if value.is_object() {
            self.structure(value, schema)
        } else {
            self.untyped(&Value::Null)
        }
        if nested != NestedSchema::OrBool {
            self.key(if nested == NestedSchema::OrArray {
                "JSONSchemas"
            } else {
                "Property"
            });
            match value {
                Value::Array(items) if nested == NestedSchema::OrArray => {
                    self.list(items, |writer, item| writer.structure(item, schema))
                }
                Value::Array(_) => self.untyped(value),
                _ => self.untyped(&Value::Null),
            }
        }
        self.close('}');
    }

    fn structure(&mut self, value: &Value, schema: &Struct) {
        self.open('{');
        if schema.name == POD_SPEC {
            let mut spec = value.clone();
            for name in HOST_NAMESPACES {
                spec["securityContext"].set(name, value[name].clone());
            }
            self.fields(&spec, schema);
        } else {
            self.fields(value, schema);
        }
        self.close('}');
    }

    fn fields(&mut self, value: &Value, schema: &Struct) {
        let is_tagged = schema.name.starts_with("meta.");
        for field in internal_fields(schema) {
            let member = &value[&field.name];
            match &field.value {
                Type::Struct(inner) if field.name.is_empty() => self.fields(value, inner),
                Type::Struct(inner) if field.name == "metadata" => self.fields(member, inner),
                _ if is_tagged && member.is_null() && field.omit != Omit::Never => {}
                kind => {
                    let name = if is_tagged {
                        Cow::from(&field.name)
                    } else {
                        go_name(schema, &field.name)
                    };
                    self.key(&name);
                    if field.pointer && member.is_null() {
                        self.untyped(member);
                    } else {
                        self.of_type(member, kind);
                    }
                }
            }
        }
    }

    fn list(&mut self, items: &[Value], write: impl Fn(&mut Self, &Value)) {
        self.open('[');
        for item in items {
            if self.text.len() > MAX_BYTES {
                break;
            }
            self.next_member();
            write(self, item);
        }
        self.close(']');
    }

    fn map(&mut self, map: &Value, write: impl Fn(&mut Self, &Value)) {
        self.open('{');
        for (key, value) in map.entries() {
            if self.text.len() > MAX_BYTES {
                break;
            }
            self.key(key);
            write(self, value);
        }
        self.close('}');
    }

    /// Go also escapes what could end a script in HTML.
    fn string(&mut self, text: &str) {
        for character in Value::from(text).to_string().chars() {
            match character {
                '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                    self.text.push_str(&format!("\\u{:04x}", u32::from(character)));
                }
                _ => self.text.push(character),
            }
        }
    }

    fn key(&mut self, name: &str) {
        self.next_member();
        self.string(name);
        self.text.push_str(if self.layout == Layout::Indented { ": " } else { ":" });
    }

    fn open(&mut self, bracket: char) {
        self.text.push(bracket);
        self.depth += 1;
    }

    fn close(&mut self, bracket: char) {
        self.depth -= 1;
        if !self.is_just_opened() {
            self.new_line();
        }
        self.text.push(bracket);
    }

    fn next_member(&mut self) {
        if !self.is_just_opened() {
            self.text.push(',');
        }
        self.new_line();
    }

    fn is_just_opened(&self) -> bool {
        self.text.ends_with(['{', '['])
    }

    fn new_line(&mut self) {
        if self.layout == Layout::Indented {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(' ', self.depth));
        }
    }
}

fn internal_fields(schema: &Struct) -> Vec<&Field> {
    match REORDERED.iter().find(|(name, _)| *name == schema.name) {
        Some((_, order)) => order
            .split(' ')
            .filter_map(|name| schema.field(name).or_else(|| named(POD_SPEC).field(name)))
            .collect(),
        None => schema.fields.iter().collect(),
    }
}

fn go_name(schema: &Struct, json_name: &str) -> Cow<'static, str> {
    let renamed = RENAMED.iter().find(|(owner, name, _)| *name == json_name && schema.kind().starts_with(owner));
    if let Some((_, _, go_name)) = renamed {
        return Cow::Borrowed(go_name);
    }
    let first_word = json_name.split(|letter: char| !letter.is_ascii_lowercase()).next().unwrap_or_default();
    let capitals = if INITIALISMS.contains(&first_word) { first_word.len() } else { 1 };
    let (start, rest) = json_name.split_at(capitals);
    format!("{}{rest}", start.to_ascii_uppercase()).into()
}
