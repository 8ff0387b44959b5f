//! The schemas within a JSON Schema.

use super::{Json, Object};

impl Json {
    /// This JSON Schema, after `visit` has seen it and each schema in it, outer ones first. All else stays as written.
    ///
    /// `visit` gets the name of the nearest property or definition, and may change the keywords. If it returns false,
    /// what is within them is not visited. A default, or a property that is called `pattern`, is never taken for one.
    pub fn with_each_schema(&self, name: &str, visit: &mut impl FnMut(&str, &mut Object) -> bool) -> Json {
        if let Some(schemas) = self.items() {
            return Json::array(&schemas.iter().map(|schema| schema.with_each_schema(name, visit)).collect::<Vec<_>>());
        }
        let Some(mut keywords) = self.members() else { return self.clone() };
        if !visit(name, &mut keywords) {
            return keywords.to_json();
        }
        let visited = keywords.into_iter().map(|(keyword, value)| {
            let value = match &*keyword {
                "const" | "default" | "enum" | "example" | "examples" => value,
                "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                    value.with_each_named_schema(visit)
                }
                _ => value.with_each_schema(name, visit),
            };
            (keyword, value)
        });
        visited.collect::<Object>().to_json()
    }

    fn with_each_named_schema(&self, visit: &mut impl FnMut(&str, &mut Object) -> bool) -> Json {
        let Some(named) = self.members() else { return self.clone() };
        let visited = named.iter().map(|(name, schema)| (name.to_owned(), schema.with_each_schema(name, visit)));
        visited.collect::<Object>().to_json()
    }
}
