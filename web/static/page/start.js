import start from "./page.js";

start().catch((error) => {
  const failure = document.getElementById("failure");
  failure.textContent = `The demo could not start: ${error}`;
  failure.hidden = false;
});
