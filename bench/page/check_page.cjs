// Waits until the page in a running Chromium shows a text. Usage: node check_page.cjs DEBUGGING_URL TEXT

const { chromium } = require("playwright-core");

async function main() {
  const [debuggingUrl, expectedText] = process.argv.slice(2);
  const browser = await chromium.connectOverCDP(debuggingUrl);
  try {
    const [page] = browser.contexts()[0].pages();
    await page.locator("main:not(.stale)").getByText(expectedText).waitFor();
  } finally {
    // This only disconnects.
    await browser.close();
  }
}

main();
