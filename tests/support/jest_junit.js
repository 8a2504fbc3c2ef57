// A Jest reporter that stands in for jest-junit, which only npm has. It writes that package's default report.
const fs = require("fs");
const path = require("path");

const escape = (text) => String(text).replace(/\x1b\[[\d;]*m/g, "").replace(/[&<>"]/g, (c) => `&#${c.charCodeAt(0)};`);

function testCase(test, file) {
  const name = escape(`${test.ancestorTitles.join(" ")} ${test.title}`);
  const where = process.env.JEST_JUNIT_ADD_FILE_ATTRIBUTE === "true" ? ` file="${escape(file)}"` : "";
  const failures = test.failureMessages.map((text) => `<failure>${escape(text)}</failure>`).join("");
  const inside = test.status === "pending" ? "<skipped/>" : failures;
  return `<testcase classname="${name}" name="${name}" time="${test.duration / 1000}"${where}>${inside}</testcase>`;
}

function suite(result) {
  const file = path.relative(process.cwd(), result.testFilePath);
  const seconds = (result.perfStats.end - result.perfStats.start) / 1000;
  return `<testsuite name="${escape(result.testResults[0].ancestorTitles[0])}" errors="0"
    failures="${result.numFailingTests}" skipped="${result.numPendingTests}" time="${seconds}"
    tests="${result.testResults.length}">${result.testResults.map((test) => testCase(test, file)).join("")}</testsuite>`;
}

module.exports = class {
  onRunComplete(_, run) {
    const suites = run.testResults.filter((result) => result.testResults.length).map(suite);
    const report = `<testsuites name="jest tests">${suites.join("")}</testsuites>`;
    fs.writeFileSync(path.join(process.env.JEST_JUNIT_OUTPUT_DIR, "junit.xml"), report);
  }
};
