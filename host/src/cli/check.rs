//! `eddy check` and `eddy graph`.

use super::job_file::JobArgs;
use super::print;
use crate::plan::{Kind, draw};

/// Validate a job without running it, and report every error
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eddy check job.toml\n  eddy check job.toml --tables")]
pub(super) struct CheckArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Print a CREATE TABLE statement for each database sink
    #[arg(long)]
    tables: bool,
}

/// Draw a job's graph
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eddy graph job.toml\n  eddy graph job.toml --format dot | dot -Tsvg > job.svg")]
pub(super) struct GraphArgs {
    #[command(flatten)]
    job: JobArgs,
    #[arg(long, value_enum, default_value = "text")]
    format: Drawing,
}

#[derive(Clone, clap::ValueEnum)]
enum Drawing {
    Text,
    Mermaid,
    Dot,
}

pub(super) fn check(args: CheckArgs) -> anyhow::Result<()> {
    let compiled_job = args.job.check()?;
    for (&id, sink) in compiled_job.sinks.iter().filter(|_| args.tables) {
        let node = &compiled_job.plan.nodes[id];
        let Kind::Sink(planned) = &node.kind else { continue };
        match planned.row_types.first() {
            Some(row_type) => sink
                .generate_table_ddl(row_type)
                .into_iter()
                .try_for_each(|table| print(format!("-- {}\n{table}\n", node.name)))?,
            None => tracing::info!("the rows of `{}` have no declared type", node.name),
        }
    }
    tracing::info!("{} is valid: {} nodes", compiled_job.document.file, compiled_job.plan.nodes.len());
    Ok(())
}

pub(super) fn graph(args: GraphArgs) -> anyhow::Result<()> {
    let plan = args.job.check()?.plan;
    print(match args.format {
        Drawing::Text => draw::text(&plan),
        Drawing::Mermaid => draw::mermaid(&plan),
        Drawing::Dot => draw::dot(&plan),
    })
}
