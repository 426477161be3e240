//! The qualified name of a table.

#[derive(Clone, Debug, PartialEq)]
pub struct TableName([String; 3]);

impl TableName {
    /// Also accepts `project:dataset.table` and the API's resource name. A project may have a domain:
    /// `example.com:project`.
    pub fn parse(text: &str) -> Option<Self> {
        let parts = match text.split('/').collect::<Vec<_>>()[..] {
            ["projects", project, "datasets", dataset, "tables", table] => [project, dataset, table],
            [dotted] => {
                let (rest, table) = dotted.trim_matches('`').rsplit_once('.')?;
                let (project, dataset) = rest.rsplit_once(['.', ':'])?;
                [project, dataset, table]
            }
            _ => return None,
        };
        let is_name = |part: &&str| !part.is_empty() && !part.contains(|c: char| c.is_control() || "`\\".contains(c));
        parts.iter().all(is_name).then(|| Self(parts.map(str::to_owned)))
    }

    pub fn format_resource_name(&self) -> String {
        let [project, dataset, table] = &self.0;
        format!("projects/{project}/datasets/{dataset}/tables/{table}")
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_name_is_parsed_in_each_documented_form() {
        let resource = |name| TableName::parse(name).map(|name| name.format_resource_name());
        for name in ["p.d.t", "p:d.t", "`p.d.t`", "projects/p/datasets/d/tables/t"] {
            assert_eq!(resource(name).unwrap(), "projects/p/datasets/d/tables/t");
        }
        assert_eq!(resource("example.com:p.d.t").unwrap(), "projects/example.com:p/datasets/d/tables/t");
        for name in ["d.t", "p..t", "p.d.t/streams/s", "p.d.t\n", ""] {
            assert_eq!(resource(name), None, "{name}");
        }
    }
}
