import signal
from http.client import HTTPConnection

import psutil

from tests.command_line import ENVIRONMENT, find_free_port, start_command

_HANDSHAKE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}


def get_handshake_status(port, host, origin=None):
    connection = HTTPConnection("127.0.0.1", port)
    headers = _HANDSHAKE | {"Sec-WebSocket-Key": "A" * 22 + "==", "Host": host, "Origin": f"http://{origin or host}"}
    connection.request("GET", "/_stcore/stream", headers=headers)
    return connection.getresponse().status


def test_server_is_loopback_only_despite_user_streamlit_config(tmp_path):
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit" / "config.toml").write_text(
        '[server]\naddress = "0.0.0.0"\nenableCORS = false\nbaseUrlPath = "elsewhere"\nsslCertFile = "absent.pem"\n'
    )
    environment = ENVIRONMENT | {"HOME": str(tmp_path), "STREAMLIT_SERVER_CORS_ALLOWED_ORIGINS": "http://other.invalid"}
    port = find_free_port()
    with start_command("serve", "--workspace", "empty", "--port", port, cwd=tmp_path, env=environment) as server:
        try:
            assert "Only this computer" in server.stdout.readline() + server.stdout.readline()
            sockets = psutil.Process(server.pid).net_connections()
            assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
            assert get_handshake_status(port, f"localhost:{port}") == 101
            assert get_handshake_status(port, f"rebound.invalid:{port}") == 403
            assert get_handshake_status(port, f"localhost:{port}", origin="other.invalid") == 403
        finally:
            server.kill()


def test_sigint_after_banner_prints_no_traceback(tmp_path):
    with start_command("serve", "--workspace", tmp_path, "--port", find_free_port()) as server:
        assert "ReID Lens is at" in server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=60)[1]
    assert server.returncode == 0
