// The token is kept for this port alone, where a cookie would go to every port of the host.
// After a restart, opening the new address lets the tabs that are still open go on too.
const printedToken = new URLSearchParams(location.search).get("token");
if (printedToken) {
  localStorage.token = encodeURIComponent(printedToken);
  history.replaceState(null, "", location.pathname + location.hash);
}
const authorization = () => ({Authorization: `Bearer ${localStorage.token}`});

// Returns the server's response, or throws an error that a person can read.
async function send(path, options = {}, lost = "") {
  const response = await fetch(path, {...options, headers: authorization()}).catch(() => {
    throw new Error(`${lost}The server does not answer. Start the command again, and open the address that it prints.`);
  });
  if (!response.ok) throw Object.assign(new Error((await response.json()).detail), {status: response.status});
  return response;
}

const call = async (path, body, lost) => (await send(path, {method: body ? "POST" : "GET", body: JSON.stringify(body)}, lost)).json();
