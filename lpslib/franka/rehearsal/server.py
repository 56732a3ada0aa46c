"""franky-sim with a table, a cube and two cameras, bound to 127.0.0.1 only.

This file runs as a script in a subprocess and imports nothing from lpslib. It prints the cameras'
ports, replies to each JSON line on stdin with the cube's position, and exits at the end of input.
The request [x, y] first moves the cube there, and "reset_arm" first resets the arm.
"""

import json
import select
import socket
import sys
import time
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from franky_sim import SimulationServer
from franky_sim.mujoco_simulator import MujocoSimulator

ADDRESS = "127.0.0.1"
START_JOINTS = (0.0, 0.124, 0.0, -2.396, 0.0, 2.52, 0.785)
CUBE_HALF_SIZE, IMAGE_SIZE, FRAME_PERIOD = 0.02, 64, 0.04
STEP_PERIOD, IDLE_STEP_PERIOD = 0.001, 0.005  # seconds; an idle arm needs fewer steps
RESET_STEP_COUNT = 20  # so that the client has the new state before the reply
SCENE_XML = f"""<worldbody>
  <geom name="table" type="box" pos="0.6 0 -0.05" size="0.45 0.5 0.05" rgba="0.5 0.45 0.35 1"/>
  <body name="cube" pos="0.5 0 {CUBE_HALF_SIZE}">
    <freejoint name="cube"/>
    <geom type="box" size="{CUBE_HALF_SIZE} {CUBE_HALF_SIZE} {CUBE_HALF_SIZE}"
          rgba="0.85 0.1 0.1 1"/>
  </body>
  <camera name="side" pos="0.9 -0.25 0.3" xyaxes="0.53 0.85 0 -0.34 0.21 0.92" fovy="45"/>
</worldbody>"""
WRIST_CAMERA_XML = '<camera name="wrist" pos="0.08 0 0.03" xyaxes="0 1 0 0.87 0 0.5" fovy="75"/>'


class LoopbackSocket(socket.socket):
    """A socket that binds to `ADDRESS` only, since franky-sim would bind to every interface."""

    def bind(self, address: Any) -> None:
        """Bind to the port of `address` on the loopback interface."""
        super().bind((ADDRESS, address[1]))


def _build_scene(simulator: Any) -> None:
    world, assets = simulator.worldbody, simulator.scene.find("asset")
    world.find("geom[@name='ground']").set("pos", "0 0 -0.7")
    world.extend(ElementTree.fromstring(SCENE_XML))
    world.find(".//body[@name='robot0_hand']").append(ElementTree.fromstring(WRIST_CAMERA_XML))
    # Render the collision meshes, because the visual meshes take too long.
    for body in world.iter("body"):
        for geom in body.findall("geom[@class='visual']"):
            body.remove(geom)
    used_meshes = {geom.get("mesh") for geom in world.iter("geom")}
    for mesh in assets.findall("mesh"):
        if mesh.get("name") not in used_meshes:
            assets.remove(mesh)
    simulator.scene.find("visual/quality").attrib = {"shadowsize": "0", "offsamples": "0"}
    simulator.scene.find("visual/headlight").set("ambient", "0.3 0.3 0.3")


class VideoStream:
    """A TCP server of one camera's frames as YUV4MPEG2 video, which OpenCV can open."""

    HEADER = f"YUV4MPEG2 W{IMAGE_SIZE} H{IMAGE_SIZE} F25:1 Ip A1:1 C444\n".encode()
    TO_YUV = np.array([[65.5, 128.6, 25.0], [-37.8, -74.2, 112.0], [112.0, -93.8, -18.2]]) / 255

    def __init__(self) -> None:
        self.listener = socket.create_server((ADDRESS, 0))
        self.listener.setblocking(False)
        self._client: socket.socket | None = None

    def accept_client(self) -> bool:
        """Accept a pending connection without blocking. Return whether a client is connected."""
        with suppress(BlockingIOError):
            self._client = self.listener.accept()[0]
            self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._client.settimeout(1)
            self._send(self.HEADER)
        return self._client is not None

    def _send(self, data: bytes) -> None:
        try:
            if self._client:
                self._client.sendall(data)
        except OSError:
            self._client = None

    def send_frame(self, image: np.ndarray) -> None:
        """Send an RGB uint8 `image` of shape (IMAGE_SIZE, IMAGE_SIZE, 3) to the client."""
        planes = (image @ self.TO_YUV.T + [16.5, 128.5, 128.5]).astype(np.uint8)
        self._send(b"FRAME\n" + planes.transpose(2, 0, 1).tobytes())


def _reset_arm(data: Any, server: Any) -> None:
    for joint_number, position in enumerate(START_JOINTS, 1):
        joint = data.joint(f"robot0_fr3_joint{joint_number}")
        joint.qpos, joint.qvel = position, 0
    # The idle controller would otherwise pull the arm back to where the last motion ended.
    server.robot_servers[0]._FrankaRobotServer__holding_q = START_JOINTS
    for _ in range(RESET_STEP_COUNT):
        server.run_once(realtime=False)


def _handle_request(line: str, data: Any, server: Any) -> None:
    cube, request = data.joint("cube"), json.loads(line)
    if request == "reset_arm":
        _reset_arm(data, server)
    elif request:
        cube.qpos, cube.qvel = [*request, CUBE_HALF_SIZE, 1, 0, 0, 0], 0
    print(json.dumps(cube.qpos[:3].tolist()), flush=True)


def run_server(simulator: Any, server: Any) -> None:
    """Step the simulation, stream the cameras and handle requests until stdin closes."""
    renderer, options = mujoco.Renderer(simulator.model, IMAGE_SIZE, IMAGE_SIZE), mujoco.MjvOption()
    options.geomgroup[3] = True
    for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        renderer.scene.flags[flag] = False
    streams, robot = {"side": VideoStream(), "wrist": VideoStream()}, server.robot_servers[0]
    print(
        json.dumps({name: stream.listener.getsockname()[1] for name, stream in streams.items()}),
        flush=True,
    )
    step_deadline = frame_deadline = time.monotonic()
    while True:
        server.run_once(realtime=False)
        if (now := time.monotonic()) >= frame_deadline:
            frame_deadline = now + FRAME_PERIOD
            for name, stream in streams.items():
                if stream.accept_client():
                    renderer.update_scene(simulator.data, name, options)
                    stream.send_frame(renderer.render())
        if robot.current_motion_id:
            # Wait for the client's torque, so that CPU load slows the arm without destabilizing it.
            select.select([robot._FrankaServer__udp_socket], [], [], FRAME_PERIOD)
        step_deadline = max(
            step_deadline + (STEP_PERIOD if robot.current_motion_id else IDLE_STEP_PERIOD),
            now - FRAME_PERIOD,
        )
        if select.select([sys.stdin], [], [], max(0.0, step_deadline - time.monotonic()))[0]:
            if not (line := sys.stdin.readline()):
                renderer.close()
                return
            _handle_request(line, simulator.data, server)


def main() -> None:
    """Build the scene and run the server."""
    socket.socket = LoopbackSocket  # type: ignore[misc]
    with MujocoSimulator() as simulator:
        simulator.add_robot(initial_q=START_JOINTS, initial_hand_width=0.08)
        _build_scene(simulator)
        with SimulationServer(simulator, [ADDRESS]) as server:
            run_server(simulator, server)


if __name__ == "__main__":
    main()
