// Streamlit's entry point for a script that defines render(host, data, send). See ui/widgets/elements.py.
// Each message has a sequence number, and the server returns the last one that it received. A response to an older
// message is dropped, so that it cannot revert later user input. A new session has received none, and returns null.
export default function ({ data, parentElement, setStateValue }) {
  const host = parentElement.querySelector("div.rl-host");
  if (data.acknowledged === null) host.sequence = 0;
  if (data.acknowledged < (host.sequence ?? 0)) return;
  const send = (event, value) => {
    host.sequence = Math.max(Date.now(), data.acknowledged + 1, (host.sequence ?? 0) + 1);
    setStateValue(event, { value, sequence: host.sequence });
  };
  render(host, data.content, send);
}
