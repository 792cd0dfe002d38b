<annotation>
  <filename>pond.png</filename>
  <size>
    <width>320</width>
    <height>200</height>
    <depth>3</depth>
  </size>
</annotation>
