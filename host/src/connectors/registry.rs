//! The connectors that jobs can name, with one line for each.

use std::sync::Arc;
use std::time::Duration;

use super::api::capabilities::ConnectorCapabilities;
use super::api::capabilities::StandardStream::{Stdin, Stdout};
use super::api::context::ConfigContext;
use super::api::lookup::settings::Settings;
use super::api::lookup::{Lookup, Service};
use super::api::sink::Sink;
use super::api::source::Source;
use crate::config::Node;
use crate::features::MissingFeature;

pub struct Connector<F> {
    /// The `type` of a source or sink, or the field of a lookup step that holds the service's settings.
    pub name: &'static str,
    /// Reads the node's settings, and does no IO. It must `take` all its structs before it returns `None`, so that
    /// every validation error is reported and the job's schema has every field.
    configure: Result<F, MissingFeature>,
    capabilities: ConnectorCapabilities,
}

type ConfigureNode<T> = fn(&mut ConfigContext) -> Option<Arc<T>>;
/// Called for every lookup step, with the step's `timeout`. Returns `None` if the step does not name the service.
type ConfigureService = fn(&mut ConfigContext, Duration) -> Option<Arc<dyn Service>>;

/// `connector!(NAME, FUNCTION [, feature = FEATURE] [, { CAPABILITY: VALUE, … }])`. Without its feature a connector
/// keeps its entry, so that a job that names it is told which feature it needs.
macro_rules! connector {
    ($name:literal, $configure:path $(, feature = $feature:literal)? $(, { $($field:ident: $value:expr),+ })?) => {
        Connector {
            name: $name,
            $(
                #[cfg(not(feature = $feature))]
                configure: Err(MissingFeature($feature)),
                #[cfg(feature = $feature)]
            )?
            configure: Ok($configure),
            capabilities: ConnectorCapabilities { $($($field: $value,)+)? ..ConnectorCapabilities::NONE },
        }
    };
}

pub const SOURCES: &[Connector<ConfigureNode<dyn Source>>] = &[
    connector!("file", super::file::source::configure),
    connector!("stdin", super::stdio::stdin::configure, { standard_stream: Some(Stdin) }),
    connector!("socket", super::socket::configure),
    connector!("http", super::http::source::configure),
    connector!("kafka", super::kafka::source::configure, feature = "kafka", { reads_kafka_partitions: true, has_envelopes: true }),
    connector!("postgres", super::postgres::source::configure, feature = "postgres", { has_envelopes: true }),
    connector!("mqtt", super::mqtt::source::configure, feature = "mqtt", { has_envelopes: true }),
];

pub const SINKS: &[Connector<ConfigureNode<dyn Sink>>] = &[
    connector!("file", super::file::sink::configure),
    connector!("stdout", super::stdio::stdout::configure, { standard_stream: Some(Stdout) }),
    connector!("discard", super::discard::configure),
    connector!("http", super::http::sink::configure),
    connector!("postgres", super::postgres::sink::configure, feature = "postgres"),
    connector!("kafka", super::kafka::sink::configure, feature = "kafka"),
    connector!("mqtt", super::mqtt::sink::configure, feature = "mqtt"),
    connector!("bigquery", super::bigquery::configure, feature = "bigquery"),
];

pub const LOOKUP_SERVICES: &[Connector<ConfigureService>] = &[
    connector!("http", super::http::lookup::configure),
    connector!("redis", super::redis::configure, feature = "redis"),
    connector!("postgres", super::postgres::lookup::configure, feature = "postgres"),
];

pub fn find_connector<'a, F>(connectors: &'a [Connector<F>], name: &str) -> Option<&'a Connector<F>> {
    connectors.iter().find(|connector| connector.name == name)
}

/// Returns the capabilities of the connector `type_name` in the job's table `group`. Steps have none.
pub fn get_capabilities(group: &str, type_name: &str) -> ConnectorCapabilities {
    let capabilities = match group {
        "sources" => find_connector(SOURCES, type_name).map(|connector| connector.capabilities),
        "sinks" => find_connector(SINKS, type_name).map(|connector| connector.capabilities),
        _ => None,
    };
    capabilities.unwrap_or_default()
}

pub fn get_node_capabilities(node: &Node) -> ConnectorCapabilities {
    get_capabilities(node.group, &node.type_name)
}

/// Configures a source or a sink.
pub fn configure_node<T: ?Sized>(
    connectors: &[Connector<ConfigureNode<T>>],
    type_name: &str,
    context: &mut ConfigContext,
) -> Option<Arc<T>> {
    let Some(connector) = find_connector(connectors, type_name) else {
        let diagnostic = context.add_error("type", format!("there is no such type as `{type_name}` here"));
        diagnostic.suggest(type_name, connectors.iter().map(|connector| connector.name));
        return None;
    };
    let report_missing = |missing: MissingFeature| {
        missing.add_diagnostic(&context.section.path("type"), context.diagnostics);
    };
    let configured = connector.configure.map_err(report_missing).ok()?(context);
    context.section.finish(context.diagnostics);
    configured
}

/// Configures a lookup step, which must name exactly one of `services`.
pub fn configure_lookup(services: &[Connector<ConfigureService>], context: &mut ConfigContext) -> Option<Lookup> {
    let settings = context.take::<Settings>();
    settings.iter().for_each(|settings| settings.check(context));
    let named: Vec<_> = services.iter().filter(|service| context.section.get(service.name).is_some()).collect();
    match named[..] {
        [] => {
            let names: Vec<_> = services.iter().map(|service| format!("`{}`", service.name)).collect();
            let diagnostic = context.add_error(services[0].name, "the step has no service to ask");
            diagnostic.fix(format!("add one of {}", names.join(", ")));
        }
        [first, second, ..] => {
            context.add_error(second.name, format!("the step asks `{}` too", first.name)).fix("keep one of them");
        }
        [_] => {}
    }
    if let Some((name, missing)) = named.iter().find_map(|service| Some((service.name, service.configure.err()?))) {
        missing.add_diagnostic(&context.section.path(name), context.diagnostics);
        return None;
    }
    let timeout = settings.as_ref().map_or(Duration::ZERO, |settings| settings.timeout.0);
    let configured: Vec<_> = services.iter().filter_map(|service| service.configure.ok()?(context, timeout)).collect();
    context.section.finish(context.diagnostics);
    Some(Lookup { settings: settings?, service: configured.into_iter().next()? })
}

#[cfg(test)]
#[expect(unexpected_cfgs, reason = "no build has the feature `absent`")]
mod tests {
    use super::*;
    use crate::config::{Diagnostics, Document, Section, Setting};

    /// Runs `configure` on the table `node`, and returns its validation errors as the user sees them.
    fn collect_errors(toml: &str, configure: impl FnOnce(&mut ConfigContext)) -> String {
        let root = Setting::parse(toml).unwrap();
        let section = &mut Section::new("node", root.child("node").unwrap().clone());
        let document = &Document { file: "job.toml".into(), dir: ".".into(), root };
        let mut diagnostics = Diagnostics::default();
        let paths = &mut Vec::new();
        configure(&mut ConfigContext { node: "node", section, document, diagnostics: &mut diagnostics, paths });
        diagnostics.locate(&document.file, &document.root).to_string()
    }

    fn assert_names_only_the_feature(errors: &str, path: &str) {
        let problem = format!("{path}: this binary was built without the Cargo feature `absent`");
        assert!(errors.contains(&problem), "{errors}");
        assert!(errors.contains("`cargo build --release --features absent`"), "{errors}");
        assert!(!errors.contains("unknown field"), "{errors}");
    }

    #[test]
    fn connector_without_its_feature_reports_the_feature() {
        const SINKS: &[Connector<ConfigureNode<dyn Sink>>] = &[connector!("queue", absent::sink, feature = "absent")];
        let errors = collect_errors("[node]\ntype = 'queue'\ntopic = 'events'", |context| {
            assert!(configure_node(SINKS, "queue", context).is_none());
        });
        assert_names_only_the_feature(&errors, "node.type");
    }

    #[test]
    fn lookup_service_without_its_feature_reports_the_feature() {
        const SERVICES: &[Connector<ConfigureService>] = &[connector!("store", absent::lookup, feature = "absent")];
        let errors = collect_errors("[node]\nstore.url = 'store://localhost'", |context| {
            assert!(configure_lookup(SERVICES, context).is_none());
        });
        assert_names_only_the_feature(&errors, "node.store");
    }
}
