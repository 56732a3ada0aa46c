"""Recording, deployment and evaluation on a Franka with two cameras. It is untested on hardware.

Every target pose is computed by `limiter.limit_target` and sent by `env.FrankaEnv`.
"""
