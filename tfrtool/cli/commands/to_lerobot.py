import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report


@command(
    Takes.STAGES | Takes.CLUSTER,
    shared_in_help="--rename --drop --where --take --schema --force",
    topics="inputs stages",
)
@click.option(
    "-o", "--output", type=click.Path(readable=False), metavar="DIR", required=True, help="The folder to write."
)
@click.option("--fps", type=float, metavar="RATE", required=True, help="The number of steps in a second.")
@click.option("--no-video", is_flag=True, help="Keep the cameras' image files as they are, instead of making videos.")
def to_lerobot(request: Request, output: str, fps: float, no_video: bool) -> None:
    """Write robot episodes as a LeRobot v3 data set.

    Each record is an episode, as in RLDS. The folder gets their frames, videos, tasks and statistics. The state,
    action, cameras and task are guessed from RLDS's usual names, and the choice is printed. To choose for yourself,
    --rename a feature to observation.state, action, observation.images.NAME or task.

    Video is lossy, and needs the `video` extra. Depth images and all numbers are kept exactly. Memory use is that of a
    few episodes.

    RGB cameras become H.264 video. Grey and RGBA images, and those with depth, mask or segment in their name, stay
    image files. 16-bit and float images become arrays under observation.NAME. A camera must have one size in all
    episodes. Audio, ragged lists and episodes without steps are left out, with a message.

    The temporary folder needs about 200 MB for each camera and 100 MB for the rest. A job may replace its own earlier
    output, but any other data set needs --force.

    \b
    Example:
      tfrtool to-lerobot robot:train --fps 10 --no-video -o lerobot/robot
    """
    with request.running():
        written = request.data().to_lerobot(output, fps=fps, video=not no_video, force=request.force, sync=request.sync)
    report(written.summary())
