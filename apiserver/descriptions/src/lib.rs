//! The descriptions of built-in kinds and their fields, which `kubectl explain` shows.
//!
//! The build script takes them from the crate k8s-openapi.

/// What the API reference says of one struct and of its fields.
#[derive(Debug)]
pub struct Description {
    /// The struct's name in OpenAPI, such as `io.k8s.api.apps.v1.Deployment`.
    name: &'static str,
    text: Option<&'static str>,
    /// The JSON name of each field, and its description.
    fields: &'static [(&'static str, Option<&'static str>)],
}

/// Sorted by name.
static DESCRIPTIONS: &[Description] = &include!(concat!(env!("OUT_DIR"), "/descriptions.rs"));

impl Description {
    /// Finds a struct by its name in OpenAPI, such as `io.k8s.api.apps.v1.Deployment`.
    pub fn find(name: &str) -> Option<&'static Self> {
        let position = DESCRIPTIONS.binary_search_by_key(&name, |description| description.name).ok()?;
        Some(&DESCRIPTIONS[position])
    }

    /// The description of the struct as a whole.
    pub fn text(&self) -> Option<&'static str> {
        self.text
    }

    /// The description of the field that has this name in JSON.
    pub fn field(&self, name: &str) -> Option<&'static str> {
        let (_, text) = self.fields.iter().find(|(field, _)| *field == name)?;
        *text
    }
}

#[cfg(test)]
mod tests {
    use super::Description;

    #[test]
    fn kinds_and_the_structs_that_they_use_are_described() {
        let deployment = Description::find("io.k8s.api.apps.v1.Deployment").unwrap();
        assert!(deployment.text().unwrap().contains("Deployment"));

        let container = Description::find("io.k8s.api.core.v1.Container").unwrap();
        assert!(container.field("image").unwrap().contains("image"));
        assert_eq!(container.field("nothing"), None);

        assert!(Description::find("io.k8s.api.apps.v1.Nothing").is_none());
    }
}
