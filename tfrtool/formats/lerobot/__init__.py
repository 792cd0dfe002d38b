"""LeRobot v3: a folder of robot episodes, with their frames in Parquet files and their cameras in videos."""
