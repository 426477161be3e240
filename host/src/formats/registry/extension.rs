//! A `format` setting with one more choice, which only one connector implements.

/// `TYPE, SCHEMA_NAME: VARIANT(BASE), EXTRA_VARIANT(NAME, DESCRIPTION)` makes the enum `TYPE` a setting that accepts the
/// formats of the setting `BASE`, and `NAME`.
macro_rules! extend_format_setting {
    ($setting:ty, $schema_name:literal: $variant:ident($base:ty), $extra_variant:ident($name:expr, $description:expr)) => {
        impl<'de> serde::Deserialize<'de> for $setting {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                static NAMES: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| {
                    <$base>::list_formats().flat_map(<$base>::list_names).chain([$name]).collect()
                });
                let from_name: fn(&str) -> Option<Self> = |name| {
                    if name == $name {
                        Some(Self::$extra_variant)
                    } else {
                        <$base>::from_name(name).map(Self::$variant)
                    }
                };
                deserializer.deserialize_enum($schema_name, &NAMES, super::NameVisitor { names: &NAMES, from_name })
            }
        }

        impl schemars::JsonSchema for $setting {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $schema_name.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let choices = <$base>::list_formats().map(|format| (format.get_name(), format.description));
                super::build_choice_schema(choices.chain([($name, $description)]))
            }
        }
    };
}

pub(super) use extend_format_setting;
