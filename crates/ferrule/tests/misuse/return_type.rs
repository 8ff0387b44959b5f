use mcp_ferrule::tool;

struct Weather;

#[tool]
async fn weather() -> Weather {
    Weather
}

fn main() {}
