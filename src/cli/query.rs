#[derive(clap::Args)]
pub struct Query {}
#[derive(clap::Args)]
pub struct Evidence {}
impl Query { pub async fn run(self) -> super::Outcome { anyhow::bail!("not built yet") } }
impl Evidence { pub async fn run(self) -> super::Outcome { anyhow::bail!("not built yet") } }
pub async fn tour(_: &super::options::ArchiveOptions, _: &std::path::Path, _: &str, _: &[String]) -> super::Outcome { Ok(true) }
